import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { startNodeManager } from "@slotpool/node-manager";
import { RolloutConfig, type RunRequest, type Task } from "@slotpool/protocol";
import { startRunner } from "@slotpool/runner";
import type { Daemon } from "@slotpool/service";
import { unpackFolder } from "@slotpool/store";
import { expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "./support/docker.ts";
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

interface Farm extends Rig {
  addRunner(): Promise<Daemon>;
  containers(): Promise<string>;
  expectNothingLeft(): Promise<void>;
}

async function startFarm(): Promise<Farm> {
  const rig = await startRig();
  const common = { schedulerUrl: rig.url, apiKey: API_KEY, logger };
  const listen = { host: "127.0.0.1", port: 0 };
  const node = await startNodeManager({ ...common, listen, slots: 2, dataDir: tempDir() });
  onTestFinished(() => node.close());
  const containers = (): Promise<string> =>
    docker("ps", "-aq", "--filter", `label=slotpool.node=${node.nodeId}`);
  return {
    ...rig,
    containers,
    async addRunner() {
      const runner = await startRunner({ ...common, redisUrl: rig.redisUrl, concurrency: 2 });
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

test("runs rollouts in real sandboxes, and returns their rewards and files", async () => {
  const farm = await startFarm();
  await farm.addRunner();
  const verifier = { kind: "expected-output", command: "echo no", expected: "yes" } as const;
  const groups = [
    { task: task("passes"), rollouts: 2 },
    { task: task("fails", { verifier }), rollouts: 1 },
  ];
  await farm.client.submitRun("r", { config: { agent: { kind: "noop" } }, groups });
  const results = await allResults(farm.client, "r");
  const rows = results.map(
    ({ taskName, result }) => `${taskName} ${result.failure?.message ?? result.reward}`,
  );
  expect(rows.sort()).toEqual(["fails 0", "passes 1", "passes 1"]);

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
  const farm = await startFarm();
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
