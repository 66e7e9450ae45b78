import { cp, mkdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { expect, test } from "vitest";
import { finishNext, runOf } from "./support/attempts.ts";
import { API_KEY, allResults, logger, startRig } from "./support/scheduler.ts";
import { tempDir } from "./support/temp.ts";

test("a bad result record costs its own rollout alone, and an outage costs none", async () => {
  const logged: string[] = [];
  const listening = Object.assign(logger.child({}), { error: ({ key }) => logged.push(key) });
  const rig = await startRig(undefined, { logger: listening });
  await rig.client.submitRun("r", runOf(5));
  for (let done = 0; done < 5; done++) await finishNext(rig, 1);
  const records = join(rig.dataDir, "store/records");
  const fileOf = (index: number) => join(records, `runs/r/results/0-${index}.json`);

  await rename(records, `${records}-away`);
  const impatient = new SchedulerClient({ url: rig.url, apiKey: API_KEY, patienceMs: 0 });
  await expect(allResults(impatient, "r")).rejects.toMatchObject({ code: "store_failed" });
  await rename(`${records}-away`, records);

  await writeFile(fileOf(0), '{"version":1,"gro');
  await rm(fileOf(1));
  await rm(fileOf(2));
  await mkdir(fileOf(2));
  await cp(fileOf(4), fileOf(3));
  const results = (await allResults(rig.client, "r")).sort((a, b) => a.index - b.index);
  const lost = (fault: string) => ({
    taskName: "t",
    result: {
      reward: null,
      failure: { cause: "store_failed", message: expect.stringContaining(fault) },
    },
  });
  expect(results).toMatchObject([
    ...["damaged", "missing", "unreadable", "damaged"].map(lost),
    { result: { reward: 1 } },
  ]);
  for (const index of [0, 1, 2, 3]) expect(logged).toContain(`runs/r/results/0-${index}.json`);
});

test("a Redis serves one store, wherever it is moved, until it is wiped", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1));
  await finishNext(rig, 1);
  const [other, moved] = [tempDir(), tempDir()];
  const refusal = { code: "invalid_config", message: expect.stringContaining("the same --store") };
  await expect(rig.another({ dataDir: other })).rejects.toMatchObject(refusal);

  await rig.wipe();
  await expect(rig.another({ dataDir: other })).rejects.toMatchObject(refusal);

  await rig.close();
  await cp(rig.dataDir, moved, { recursive: true });
  const second = await rig.another({ dataDir: moved });
  expect(await allResults(second.client, "r")).toMatchObject([{ result: { reward: 1 } }]);

  // As if a scheduler with another store had been the first to find Redis wiped.
  await rig.redis.hset("{slotpool}", "storeId", "another");
  const impatient = new SchedulerClient({ url: second.url, apiKey: API_KEY, patienceMs: 0 });
  await expect(impatient.status()).rejects.toMatchObject({ code: "store_failed" });

  await second.close();
  await rig.redis.flushall();
  expect((await (await rig.another({ dataDir: other })).client.listRuns()).total).toBe(0);
});
