import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { SchedulerClient } from "@slotpool/client";
import { DEVELOPMENT_KEY } from "@slotpool/protocol";
import { startScheduler } from "@slotpool/scheduler";
import pino from "pino";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { ORACLE, onPool, shortTask, workspace } from "./eval-support.ts";
import { slotpool } from "./support/cli.ts";
import { startRedis } from "./support/redis.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

const WRONG_KEY = "sk-wrong-0123456789";
const TASKS = { ...shortTask("a"), ...shortTask("b"), ...shortTask("c") };

/** Holds a port of its own, and hangs up on every caller. */
const dead = createServer().on("connection", (socket) => socket.destroy());
let deadUrl: string;
beforeAll(async () => {
  await once(dead.listen(0, "127.0.0.1"), "listening");
  deadUrl = `http://127.0.0.1:${(dead.address() as AddressInfo).port}`;
});
afterAll(() => void dead.close());

/** Runs an eval that must stop with one message, having made nothing, and returns the message. */
async function refusal(extra: string[], { files = {}, env = {} } = {}) {
  const { cwd, args } = workspace({ ...TASKS, ...files });
  const before = readdirSync(cwd, { recursive: true });
  const { code, stdout, stderr } = await slotpool([...args, ...extra], { cwd, env });
  expect({ code, stdout }, stderr).toEqual({ code: 2, stdout: "" });
  expect(stderr).toMatch(/^slotpool: .+\n$/);
  expect(stderr).not.toContain(WRONG_KEY);
  expect(readdirSync(cwd, { recursive: true })).toEqual(before);
  return stderr;
}

test.each<[string, string[], Record<string, string>, RegExp]>([
  ["a misspelt key", ["--config", "my.yaml"], { "my.yaml": "worker: 2" }, /my\.yaml.*workers/],
  ["a missing config", ["--config", "nope.yaml"], {}, /nope\.yaml.*eval_remote/],
  ["a dataset with no task", ["dataset=empty"], { "empty/notes.txt": "" }, /empty.*no task/],
  ["an unknown task", ["--tasks", "d"], {}, /no task named "d"/],
  ["--tasks with no name", ["--tasks", "n_trajs=2"], {}, /--tasks names nothing/],
  ["a used output folder", [], { "outputs/eval/eval/run/x": "" }, /run exists already.*--resume/],
  ["an output_dir that is a file", ["output_dir=f"], { f: "" }, /Cannot create.*output_dir/],
  ["--detach off the farm", ["--detach"], {}, /--detach needs env_type farm: with env_type docker/],
  ["resuming what is no eval", ["--resume", "tasks"], {}, /tasks: it has no eval_config\.yaml/],
])("%s stops the eval before any work", async (_, args, files, message) => {
  expect(await refusal([ORACLE, ...args], { files })).toMatch(message);
});

test("an unreachable engine is named", async () => {
  const DOCKER_HOST = `unix://${tempDir()}/none.sock`;
  expect(await refusal([ORACLE], { env: { DOCKER_HOST } })).toContain("none.sock");
});

test("an unreachable model is named, and the check can be skipped", async () => {
  const args = [...onPool("farm", deadUrl), `terminal_env.model.url=${deadUrl}/v1`];
  expect(await refusal(args)).toMatch(new RegExp(`${deadUrl}/v1.*--skip-model-check`));
  expect(await refusal([...args, "--skip-model-check"])).toContain(`the scheduler at ${deadUrl}`);
});

test("a model's refusal of the key is reported without the key", async () => {
  const model = await startScriptedModel(() => ({}), { apiKey: "right" });
  onTestFinished(() => model.stop());
  const env = { SLOTPOOL_MODEL_API_KEY: WRONG_KEY };
  expect(await refusal([`terminal_env.model.url=${model.url}`], { env })).toMatch(/key/i);
});

test("a pool that cannot do the work says what it lacks", async () => {
  const redis = await startRedis();
  const scheduler = await startScheduler({
    listen: { host: "127.0.0.1", port: 0 },
    redisUrl: redis.url,
    dataDir: tempDir(),
    apiKey: DEVELOPMENT_KEY,
    logger: pino({ level: "silent" }),
  });
  let reporting: NodeJS.Timeout | undefined;
  onTestFinished(async () => {
    clearInterval(reporting);
    await scheduler.close();
    await redis.stop();
  });
  const [farm, remote] = ["farm", "remote_docker"].map((type) => [
    ORACLE,
    ...onPool(type, scheduler.url),
  ]);
  const env = { SLOTPOOL_API_KEY: WRONG_KEY };
  expect(await refusal(remote, { env })).toContain("API key was refused");
  expect(await refusal(farm)).toContain("has no healthy node");

  const client = new SchedulerClient({ url: scheduler.url, apiKey: DEVELOPMENT_KEY });
  const host = { cpus: 1, memoryMiB: 1024, cpuOvercommit: 1, memoryOvercommit: 1 };
  const report = () =>
    client.reportNode({
      nodeId: "walled-off",
      url: deadUrl,
      capacity: { ...host, slots: 1, architecture: "amd64" },
      problem: null,
      holdings: [],
      startsInFlight: 0,
    });
  await report();
  reporting = setInterval(() => report().catch(() => {}), 500);
  expect(await refusal(farm)).toContain("has no runner");
  expect(await refusal(remote)).toContain(`from here (${deadUrl})`);
});

test("--dry-run prints the config and the plan, and touches nothing", async () => {
  const { cwd, args } = workspace(TASKS);
  const overrides = [`terminal_env.model.api_key=${WRONG_KEY}`, "n_trajs=3", "seed=1"];
  const { code, stdout, stderr } = await slotpool(
    [...args, "--tasks", "a", "c", ...overrides, "--dry-run", `terminal_env.model.url=${deadUrl}`],
    { cwd, env: { DOCKER_HOST: `unix://${cwd}/none.sock` } },
  );
  expect(code, stderr).toBe(0);
  expect(parse(stdout)).toMatchObject({
    n_trajs: 3,
    terminal_env: { model: { api_key: "<redacted>" } },
  });
  expect(stdout).toContain("6 rollouts of 2 tasks: a, c");
  expect(stderr).toMatch(/^warning: seed has no effect/);
  expect(readdirSync(cwd)).toEqual(["tasks"]);
});

test("ranks share the tasks out between them", async () => {
  const { cwd, args } = workspace(TASKS);
  const tasksOf = async (rank: number) => {
    const shard = [`rank=${rank}`, "world_size=2", "--dry-run", "--json"];
    return JSON.parse((await slotpool([...args, ...shard], { cwd })).stdout).tasks;
  };
  expect(await Promise.all([0, 1].map(tasksOf))).toEqual([["a", "c"], ["b"]]);
});
