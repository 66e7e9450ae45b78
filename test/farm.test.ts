import { readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startNodeManager } from "@slotpool/node-manager";
import { RolloutConfig, type RunRequest, type Task } from "@slotpool/protocol";
import { startRunner } from "@slotpool/runner";
import type { Daemon } from "@slotpool/service";
import { POOL_KEY, unpackFolder } from "@slotpool/store";
import { Redis } from "ioredis";
import { expect, onTestFinished, test } from "vitest";
import { spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import { startRedis } from "./support/redis.ts";
import {
  API_KEY,
  allResults,
  busyKeys,
  logger,
  type Rig,
  shortTask,
  startRig,
} from "./support/scheduler.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";
import { warmthOf } from "./support/warm.ts";

interface Farm extends Rig {
  addRunner(): Promise<Required<Daemon>>;
  containers(): Promise<string>;
  expectNothingLeft(): Promise<void>;
}

async function startFarm(redisUrl?: string, warmSlots?: number): Promise<Farm> {
  const rig = await startRig(undefined, redisUrl ? { redisUrl } : {});
  const common = { schedulerUrl: rig.url, apiKey: API_KEY, logger };
  const listen = { host: "127.0.0.1", port: 0 };
  const node = await startNodeManager({
    ...common,
    listen,
    slots: 2,
    warmSlots,
    dataDir: tempDir(),
  });
  onTestFinished(() => node.close());
  const containers = (): Promise<string> =>
    docker("ps", "-aq", "--filter", `label=slotpool.node=${node.nodeId}`);
  return {
    ...rig,
    containers,
    async addRunner() {
      const runner = await startRunner({
        ...common,
        redisUrl: redisUrl ?? rig.redisUrl,
        concurrency: 2,
      });
      onTestFinished(() => runner.close());
      return runner;
    },
    async expectNothingLeft() {
      expect(await busyKeys(rig.redis)).toEqual([]);
      await expect.poll(containers).toBe("");
    },
  };
}

const task = (name: string, changes: Partial<Task> = {}): Task =>
  shortTask(name, { image: { kind: "pull", reference: BASE_IMAGE }, ...changes });

/** A run whose agent waits for its model until the test lets that answer. */
async function heldRun(
  rollouts: number,
): Promise<{ run: RunRequest; calls(): number; letGo(): void }> {
  let letGo = (): void => {};
  const gate = new Promise<void>((resolve) => {
    letGo = resolve;
  });
  const model = await startScriptedModel(() => gate.then(() => ({ content: "Done." })), {
    apiKey: "sk-hush",
  });
  onTestFinished(() => model.stop());
  const agent = { kind: "tool-loop", model: { url: model.url, name: "scripted" } };
  const run = {
    config: RolloutConfig.parse({ agent, maxAttempts: 1 }),
    secrets: { modelApiKey: "sk-hush" },
    groups: [{ task: task("held"), rollouts }],
  };
  return { run, calls: () => model.requests.length, letGo };
}

test("runs rollouts in real sandboxes, warm ones first, and returns their rewards and files", async () => {
  const farm = await startFarm();
  const verifier = { kind: "expected-output", command: "echo no", expected: "yes" } as const;
  const groups = [
    { task: task("passes"), rollouts: 2 },
    { task: task("fails", { verifier }), rollouts: 1 },
  ];
  await farm.client.submitRun("r", { config: { agent: { kind: "noop" } }, groups });
  // With no runner the rollouts wait, and the node starts their sandboxes ahead.
  await expect.poll(async () => (await warmthOf(farm.client)).warm).toBe(2);
  await farm.addRunner();
  const results = await allResults(farm.client, "r");
  const rows = results.map(
    ({ taskName, result }) => `${taskName} ${result.failure?.message ?? result.reward}`,
  );
  expect(rows.sort()).toEqual(["fails 0", "passes 1", "passes 1"]);
  expect((await warmthOf(farm.client)).hits).toBeGreaterThan(0);

  const folder = tempDir();
  await unpackFolder(await farm.client.blobs.open(results[0]?.files ?? ""), folder);
  expect(JSON.parse(await readFile(join(folder, "trajectory.json"), "utf8"))).toHaveProperty(
    "steps",
  );
  await farm.expectNothingLeft();
});

test("a runner that closes hands its attempt to the next, without using it up", async () => {
  const farm = await startFarm();
  const { run, calls, letGo } = await heldRun(1);
  const first = await farm.addRunner();
  await farm.client.submitRun("r", run);
  await expect.poll(calls).toBe(1);
  await first.close();
  expect(await farm.client.status()).toMatchObject({ runners: [], waiting: 1 });
  letGo();
  await farm.addRunner();
  expect(await allResults(farm.client, "r")).toMatchObject([
    { result: { reward: 1 }, earlierFailures: [] },
  ]);
  await farm.expectNothingLeft();
});

test("an attempt goes on while the scheduler is away and Redis drops its connections", async () => {
  // A warm sandbox for the waiting rollout would stay for 30 s once the scheduler has gone.
  const farm = await startFarm(undefined, 0);
  const { run, calls, letGo } = await heldRun(3);
  await farm.addRunner();
  await farm.client.submitRun("r", run);
  await expect.poll(calls).toBe(2);
  await farm.close();
  await farm.redis.call("CLIENT", "KILL", "TYPE", "normal");
  letGo();
  await expect.poll(farm.containers).toBe("");
  await farm.another({ port: Number(new URL(farm.url).port) });
  expect((await allResults(farm.client, "r")).map(({ result }) => result.reward)).toEqual([
    1, 1, 1,
  ]);
  expect(calls()).toBe(3);
  await farm.expectNothingLeft();
});

test("cancelling a run stops its attempts, and keeps their files", async () => {
  const farm = await startFarm();
  const { run, calls } = await heldRun(3);
  await farm.addRunner();
  await farm.client.submitRun("r", run);
  await expect.poll(calls).toBe(2);
  await farm.client.cancelRun("r");
  const results = await allResults(farm.client, "r");
  expect(results.map(({ result }) => result.failure?.cause)).toEqual(Array(3).fill("cancelled"));
  expect(results.filter(({ files }) => files !== null)).toHaveLength(2);
  await farm.expectNothingLeft();
});

const rewards = async (farm: Farm): Promise<unknown[]> =>
  (await allResults(farm.client, "r")).map(
    ({ result }) => result.failure?.message ?? result.reward,
  );

test("running attempts outlive a stale Redis and then an empty one, and none runs twice", async () => {
  const farm = await startFarm();
  await farm.another();
  const { run, calls, letGo } = await heldRun(3);
  await farm.client.submitRun("r", run);
  const rollBack = await farm.snapshot();
  await farm.addRunner();
  const following = rewards(farm);
  await expect.poll(calls).toBe(2);
  await rollBack();
  await expect.poll(() => farm.client.runStatus("r")).toMatchObject({ running: 2 });
  await farm.wipe();
  letGo();
  expect([await following, calls()]).toEqual([[1, 1, 1], 3]);
  await farm.expectNothingLeft();
});

test("a run goes on when Sentinel promotes a replica that knows nothing of it", async () => {
  const master = await startRedis({ config: ["repl-diskless-sync-delay 0"] });
  const replica = await startRedis({ config: [`replicaof 127.0.0.1 ${master.port}`] });
  const old = new Redis(master.url).on("error", () => {});
  await expect.poll(() => old.info("replication")).toContain("state=online");
  const config = [`sentinel monitor pool 127.0.0.1 ${master.port} 1`];
  const sentinel = await startRedis({ sentinel: true, config });
  const control = new Redis(sentinel.url).on("error", () => {});
  onTestFinished(async () => {
    for (const client of [old, control]) client.disconnect();
    await Promise.all([sentinel, master, replica].map((server) => server.stop()));
  });
  const farm = await startFarm(`redis+sentinel://127.0.0.1:${sentinel.port}/pool`);
  await farm.addRunner();
  const { run, calls, letGo } = await heldRun(3);
  await old.call("ACL", "SETUSER", "default", "-psync", "-sync");
  await old.call("CLIENT", "KILL", "TYPE", "replica");
  await farm.client.submitRun("r", run);
  await expect.poll(calls).toBe(2);

  const before = (await farm.client.results("r", { cursor: 0, waitMs: 0 })).epoch;
  await expect.poll(() => control.call("SENTINEL", "FAILOVER", "pool").catch(String)).toBe("OK");
  await expect
    .poll(async () => (await farm.client.results("r", { cursor: 0, waitMs: 0 })).epoch)
    .not.toBe(before);
  letGo();
  expect([await rewards(farm), calls()]).toEqual([[1, 1, 1], 3]);
});

test("a runner that drains finishes its attempts, through a store that cannot be written", async () => {
  // The rollout that is left waiting would otherwise get a warm sandbox.
  const farm = await startFarm(undefined, 0);
  const { run, calls, letGo } = await heldRun(3);
  const runner = await farm.addRunner();
  await farm.client.submitRun("r", run);
  await expect.poll(calls).toBe(2);
  await runner.drain(AbortSignal.abort());
  const drained = runner.drain(new AbortController().signal);
  await expect.poll(() => farm.client.status()).toMatchObject({ runners: [] });

  const drafts = join(farm.dataDir, "store/drafts");
  await rename(drafts, `${drafts}-away`);
  await writeFile(drafts, "");
  letGo();
  await expect.poll(farm.containers).toBe("");
  expect(await farm.client.runStatus("r")).toMatchObject({ running: 2, recorded: 0 });
  await rm(drafts);
  await rename(`${drafts}-away`, drafts);
  await drained;
  expect(await farm.client.results("r", { cursor: 0, waitMs: 0 })).toMatchObject({
    results: Array(2).fill({ result: { reward: 1 }, files: expect.any(String) }),
    status: { running: 0, waiting: 1 },
  });
});

test("a killed runner's rollout runs on another, which removes its folders but no live one's", async () => {
  const farm = await startFarm();
  const { run, calls, letGo } = await heldRun(1);
  const env = { SLOTPOOL_API_KEY: API_KEY, TMPDIR: tempDir() };
  const folders = async (): Promise<string[]> =>
    (await readdir(env.TMPDIR)).filter((name) => name.startsWith("slotpool-"));
  const spawnRunner = (): ReturnType<typeof spawnSlotpool> => {
    const runner = spawnSlotpool(["runner", "--scheduler", farm.url, "--redis", farm.redisUrl], {
      env,
    });
    onTestFinished(async () => void (await (runner.child.kill("SIGKILL") && runner.done)));
    return runner;
  };
  const killed = spawnRunner();
  await farm.client.submitRun("r", { ...run, config: { ...run.config, maxAttempts: 2 } });
  await expect.poll(calls).toBe(1);
  const [left] = await folders();
  killed.child.kill("SIGKILL");
  await killed.done;

  spawnRunner();
  spawnRunner();
  await expect
    .poll(async () => (await folders()).map((name) => name === left))
    .toEqual([false, false]);
  const [leaseId] = await farm.redis.hvals(`${POOL_KEY}:run:r:attempts`);
  await farm.redis.zadd(`${POOL_KEY}:leases:deadlines`, 0, leaseId);
  letGo();
  expect([await rewards(farm), (await folders()).length]).toEqual([[1], 2]);
});
