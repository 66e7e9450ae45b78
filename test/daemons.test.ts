// The daemon commands, as an operator runs them.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { RemotePool } from "@slotpool/client";
import { outputText } from "@slotpool/protocol";
import { connectRedis } from "@slotpool/store";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { containersOf, stallingAgent, startCluster } from "./daemons-support.ts";
import { allText, heldModel, onPool, runInfos, shortTask, workspace } from "./eval-support.ts";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE } from "./support/docker.ts";
import { clientOf, collect, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { tempDir } from "./support/temp.ts";

describe("a pool that is up", () => {
  let pool: Awaited<ReturnType<typeof startPool>>;
  beforeAll(async () => {
    pool = await startPool({ slots: 40 });
  });
  afterAll(() => pool.stop());

  test("a second pool on one data folder is refused, and the first goes on", async () => {
    const { code, stderr } = await slotpool(["up", "--port", "0", "--data-dir", pool.dataDir]);
    expect(code).toBe(2);
    expect(stderr).toMatch(/Another "slotpool up" is using .* --data-dir/);
    const status = await slotpool(["status", "--scheduler", pool.url]);
    expect(status.stdout).toMatch(/ 0\/40 .* well\n/);
  });

  test.each(["scheduler", "node"])(
    "a %s off loopback refuses the development key",
    async (name) => {
      const dataDir = tempDir();
      const { code, stderr } = await slotpool(
        [name, "--listen", "0.0.0.0:0", "--data-dir", dataDir],
        {
          env: { SLOTPOOL_REDIS: join(dataDir, "absent.sock"), SLOTPOOL_SCHEDULER: pool.url },
        },
      );
      expect(code).toBe(2);
      expect(stderr).toMatch(/development key.*SLOTPOOL_API_KEY/);
    },
  );

  test("40 sandboxes start at once on a stock engine", async () => {
    const scheduler = clientOf(pool.url);
    const lease = await new RemotePool(scheduler).acquire({ slots: 40 });
    const outputs = await Promise.all(
      lease.slots.map(async (slot, index) => {
        const image = { kind: "pull", reference: BASE_IMAGE };
        const { id } = await slot.prepareImage(image, { timeoutMs: 60_000 });
        const sandbox = await slot.start({ image: id });
        return outputText((await sandbox.exec({ command: `printf ${index}` }).result).stdout);
      }),
    );
    expect(outputs).toEqual(Array.from({ length: 40 }, (_, index) => String(index)));
    expect((await containersOf(pool.nodeId)).split("\n")).toHaveLength(40);
    await lease.release();
    await expect.poll(() => containersOf(pool.nodeId)).toBe("");
  });
});

describe("slotpool up", () => {
  test("runs outlast a restart, and a finished one's secrets do not stay on the disk", async () => {
    const store = tempDir();
    const args = ["--store", store];
    const first = await startPool({ args });
    const scheduler = clientOf(first.url);
    const tasks = [harborTask(rewardIf("true"))];
    const modelApiKey = randomBytes(24).toString("base64url");
    const noop = { config: { agent: { kind: "noop" } }, secrets: { modelApiKey } };
    const { config, stalled } = await stallingAgent();
    const finished = await submit(scheduler, tasks, noop);
    const cut = await submit(scheduler, tasks, { config });
    await Promise.all([collect(scheduler, finished), stalled()]);
    expect(allText(first.dataDir)).toContain(`${finished}:secrets`);
    await first.stop();
    expect(allText(first.dataDir)).not.toContain(`${finished}:secrets`);
    expect(allText(store)).toContain("Do the task.");
    expect(allText(first.dataDir) + allText(store)).not.toContain(modelApiKey);

    const second = await startPool({ dataDir: first.dataDir, args });
    expect(second.nodeId).toBe(first.nodeId);
    for (const runId of [finished, cut]) {
      expect(await collect(clientOf(second.url), runId)).toMatchObject([{ reward: 1 }]);
    }
    expect((await second.stop()).code).toBe(0);
    expect(await containersOf(first.nodeId)).toBe("");
  });

  test("a port in use is named", async () => {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    onTestFinished(() => server.close());
    const port = String(server.address().port);
    const { code, stderr } = await slotpool(["up", "--port", port, "--data-dir", tempDir()]);
    expect(code).toBe(2);
    expect(stderr).toContain(`Cannot listen on 127.0.0.1:${port}`);
  });
});

describe("separate daemons", () => {
  test("a rolling restart of all three, and a loss of Redis, cost no rollout", async () => {
    const { start, url, redis, scheduler, restartScheduler } = await startCluster();
    const nodeArgs = ["node", "--data-dir", tempDir(), "--slots", "1"];
    const [node, runner] = [start(...nodeArgs), start("runner")];
    const status = () => expect.poll(() => scheduler.status());
    await status().toMatchObject({ nodes: [{ healthy: true }], runners: [{}] });

    const names = ["a", "b", "c", "d"];
    const model = await heldModel(names);
    const { cwd, args, out } = workspace(
      Object.assign({}, ...names.map((name) => shortTask(name))),
    );
    const overrides = [
      `terminal_env.model.url=${model.url}`,
      "terminal_env.runtime.max_attempts=1",
    ];
    const evaluating = spawnSlotpool([...args, ...onPool("farm", url), ...overrides], { cwd });
    const duringRollout = async (number, disturb) => {
      await expect.poll(() => model.started).toHaveLength(number);
      await disturb();
      model.release(model.started.at(-1));
    };

    await duringRollout(1, restartScheduler);
    await duringRollout(2, async () => {
      node.child.kill("SIGTERM");
      await status().toMatchObject({ nodes: [{ healthy: false }] });
    });
    expect((await node.done).code, node.output()).toBe(0);
    start(...nodeArgs);
    await duringRollout(3, async () => {
      runner.child.kill("SIGTERM");
      await expect
        .poll(async () => (await scheduler.status()).runners.some(({ capacity }) => capacity > 0))
        .toBe(false);
    });
    expect((await runner.done).code, runner.output()).toBe(0);

    await expect.poll(() => runInfos(out)).toHaveLength(3);
    const connection = await connectRedis(redis.url, {});
    await connection.flushall().finally(() => connection.disconnect());
    await expect.poll(() => scheduler.listRuns()).toMatchObject({ total: 1 });
    start("runner");
    await duringRollout(4, () => {});

    expect((await evaluating.done).code, evaluating.output()).toBe(0);
    expect(model.started.toSorted()).toEqual(names);
    expect(runInfos(out)).toMatchObject(names.map(() => ({ reward: 1, attempts: 1 })));
  });
});

test.concurrent.each([
  [["node", "--slots", "many"], /--slots.*whole number/],
  [["node", "--listen", "8001"], /HOST:PORT/],
  [["runner", "--scheduler", "localhost:8000"], /--scheduler.*URL such as/],
  [["runner", "--scheduler", "http://me:hunter2@a,http://b"], /^(?!.*hunter2).*a password/s],
  [["runner", "--drain-timeout", "90"], /--drain-timeout.*with its unit, such as 90s/],
  [["scheduler", "--quota", "team-a"], /--quota.*TENANT=SLOTS/],
  [["scheduler", "--rate-limit", "fast"], /--rate-limit.*whole number/],
  [["runs", "follow"], /missing required argument 'id'/],
  [["upp"], /Did you mean up/],
])("slotpool %j says what is wrong", async (args, message) => {
  const { code, stderr } = await slotpool(args);
  expect(code).toBe(2);
  expect(stderr).toMatch(message);
});
