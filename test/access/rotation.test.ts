import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { openKeyFile } from "@slotpool/service";
import { expect, onTestFinished, test } from "vitest";
import {
  API_KEY,
  logger,
  newClaim,
  nodeReport,
  shortTask,
  startRig,
} from "../support/scheduler.ts";
import { tempDir } from "../support/temp.ts";
import { send } from "./support.ts";

test("the shared key rotates with no restart, and a run's sealed secrets still open", async () => {
  const path = join(tempDir(), "keys");
  writeFileSync(path, `${API_KEY}\n`);
  const closing = new AbortController();
  onTestFinished(() => closing.abort());
  const apiKey = await openKeyFile(path, { signal: closing.signal, logger });
  const rig = await startRig(undefined, { apiKey, keyRefreshMs: 100 });
  const follower = new SchedulerClient({ url: rig.url, apiKey });
  await follower.submitRun("r", {
    config: { agent: { kind: "noop" } },
    secrets: { modelApiKey: "the-model-key" },
    groups: [{ task: shortTask("t"), rollouts: 1 }],
  });
  const copies = () => readdirSync(join(rig.dataDir, "store/records/pool-secret")).length;
  const standing = async () => [
    (await send(`${rig.url}/v1/status`, API_KEY)).status,
    (await send(`${rig.url}/v1/status`, "the-new-key")).status,
    copies(),
  ];

  writeFileSync(path, `# both\nthe-new-key\n${API_KEY}\n`);
  await expect.poll(standing, { timeout: 20_000 }).toEqual([200, 200, 2]);
  writeFileSync(path, "the-new-key\n");
  await expect.poll(standing, { timeout: 20_000 }).toEqual([401, 200, 1]);
  expect((await follower.runStatus("r")).state).toBe("running");

  await rig.close();
  await rig.redis.flushall();
  const { url } = await rig.another({ apiKey: "the-new-key" });
  const client = new SchedulerClient({ url, apiKey });
  const claimed = async () => {
    await client.reportNode(nodeReport("n1", url));
    await client.reportRunner({ runnerId: "r1", capacity: 1, leaseIds: [] });
    const [leaseId] = await rig.redis.smembers("{slotpool}:attempts:unclaimed");
    return leaseId && client.claimAttempt(leaseId, newClaim());
  };
  await expect.poll(claimed).toMatchObject({ secrets: { modelApiKey: "the-model-key" } });
});
