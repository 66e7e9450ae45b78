import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { SchedulerClient } from "@slotpool/client";
import { DEVELOPMENT_KEY } from "@slotpool/protocol";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import {
  heldModel,
  markedTask,
  ORACLE,
  onPool,
  readJson,
  runInfos,
  shortTask,
  workspace,
} from "./eval-support.ts";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE } from "./support/docker.ts";
import { startPool } from "./support/pool.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir, writeTree } from "./support/temp.ts";

const stuck = markedTask("stuck");
let pool: Awaited<ReturnType<typeof startPool>>;
let scheduler: SchedulerClient;
beforeAll(async () => {
  pool = await startPool({ slots: 2 });
  scheduler = new SchedulerClient({ url: pool.url, apiKey: DEVELOPMENT_KEY });
});
afterAll(async () => {
  await pool.stop();
  await stuck.removeImage();
});

/** Starts an eval of two tasks, whose model does not answer about a task while that is held. */
async function startHeldEval(envType: string, heldTasks: string[], schedulerUrl = pool.url) {
  const { url, started, release } = await heldModel(heldTasks);
  const { cwd, args, out } = workspace({ ...shortTask("quick"), ...stuck.files });
  const running = spawnSlotpool(
    [...args, ...onPool(envType, schedulerUrl), `terminal_env.model.url=${url}`],
    { cwd },
  );
  await expect.poll(() => started.toSorted()).toEqual(["quick", "stuck"]);
  return { ...running, out, started, release };
}

test.each([
  ["docker", "SIGINT"],
  ["remote_docker", "SIGTERM"],
  ["farm", "SIGINT"],
] as const)("%s: %s leaves nothing running, and --resume finishes", async (envType, signal) => {
  const { child, done, out, started, release } = await startHeldEval(envType, ["stuck"]);
  await expect.poll(() => runInfos(out)).toHaveLength(1);
  await expect.poll(stuck.containers).toHaveLength(1);
  child.kill(signal);
  const { code, stderr } = await done;

  expect(code, stderr).toBe(130);
  expect(stderr).toContain(`slotpool eval --resume ${out}\n`);
  // A pool's node finishes the teardown by itself; the local engine has nobody else to do it.
  if (envType === "docker") expect(await stuck.containers()).toEqual([]);
  await expect.poll(stuck.containers).toEqual([]);
  await expect
    .poll(() => scheduler.status())
    .toMatchObject({ waiting: 0, nodes: [{ freeSlots: 2 }] });
  expect(readJson(out, "summary.json")).toMatchObject({
    total_trajs: 1,
    error_count: 0,
    unfinished_count: 1,
  });

  release("stuck");
  const resumed = await slotpool(["eval", "--resume", out], { cwd: tempDir() });
  expect(resumed.code, resumed.stderr).toBe(0);
  expect(resumed.stderr).not.toContain("warning");
  expect(started.toSorted()).toEqual(["quick", "stuck", "stuck"]);
  expect(readJson(`${out}_resume`, "summary.json")).toMatchObject({
    total_trajs: 2,
    pass_count: 2,
    unfinished_count: 0,
  });
  const [kept] = runInfos(`${out}_resume`);
  expect(kept).toEqual(runInfos(out)[0]);
  expect(existsSync(join(`${out}_resume`, "trials", kept.uid, "trajectory.json"))).toBe(true);
});

test("a resume collects and cancels the run that a killed farm eval left", async () => {
  const { child, done, out, started, release } = await startHeldEval("farm", ["quick", "stuck"]);
  child.kill("SIGKILL");
  await done;
  const [{ run_id: runId }] = readJson(out, "eval_state.json").farm_runs;
  release("quick");
  await expect.poll(() => scheduler.runStatus(runId)).toMatchObject({ recorded: 1 });

  const resumed = spawnSlotpool(["eval", "--resume", out]);
  await expect.poll(() => started).toHaveLength(3);
  release("stuck");
  expect((await resumed.done).code, resumed.output()).toBe(0);
  expect(await scheduler.runStatus(runId)).toMatchObject({ state: "cancelled" });
  expect(started.toSorted()).toEqual(["quick", "stuck", "stuck"]);
  expect(readJson(`${out}_resume`, "summary.json").pass_count).toBe(2);
  expect(readJson(`${out}_resume`, "eval_state.json").farm_runs).toEqual([]);
});

test("a farm eval rides out a scheduler that goes away and comes back", async () => {
  const open = new Set<Socket>();
  let hangUps = 0;
  const proxy = createServer((socket) => {
    if (hangUps-- > 0) return void socket.destroy();
    open.add(socket);
    pipeline(socket, connect(Number(new URL(pool.url).port), "127.0.0.1"), socket, () => {});
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const { done, out, started, release } = await startHeldEval("farm", ["stuck"], url);

  hangUps = 6;
  for (const socket of open) socket.destroy();
  release("stuck");
  const { code, stderr } = await done;
  expect(code, stderr).toBe(0);
  expect(hangUps).toBeLessThan(0);
  expect(started).toHaveLength(2);
  expect(runInfos(out).map((info) => info.reward)).toEqual([1, 1]);
});

test("a run that somebody else cancels ends its eval as unfinished", async () => {
  const { done, out } = await startHeldEval("farm", ["quick", "stuck"]);
  await scheduler.cancelRun(readJson(out, "eval_state.json").farm_runs[0].run_id);
  const { code, stderr } = await done;
  expect(code).toBe(1);
  expect(stderr).toContain("was cancelled on the scheduler");
  expect(readJson(out, "summary.json")).toMatchObject({ total_trajs: 0, unfinished_count: 2 });
});

test("a second Ctrl-C exits without waiting for a scheduler that does not answer", async () => {
  const { child, done, out } = await startHeldEval("farm", ["quick", "stuck"]);
  const [{ run_id: runId }] = readJson(out, "eval_state.json").farm_runs;
  pool.child.kill("SIGSTOP");
  const pressing = setInterval(() => child.kill("SIGINT"), 100);
  const { code, stderr } = await done;
  clearInterval(pressing);
  pool.child.kill("SIGCONT");
  await scheduler.cancelRun(runId);

  expect(code).toBe(130);
  expect(stderr).toContain("Press Ctrl-C again");
  expect(stderr).not.toContain("Cannot wind up");
  await expect.poll(stuck.containers).toEqual([]);
});

test("a resume keeps to the chosen tasks, can be resumed, and refuses to mix results", async () => {
  const { cwd, args, out } = workspace({ ...shortTask("a"), ...shortTask("b") });
  expect((await slotpool([...args, "--tasks", "a", ORACLE], { cwd })).code).toBe(0);
  expect((await slotpool(["eval", "--resume", `${out}/`, "n_trajs=2"])).code).toBe(0);
  const again = await slotpool(["eval", "--json", "--resume", `${out}_resume`]);
  expect(again.stderr).toContain("No rollout is left to run");
  expect(JSON.parse(again.stdout).tasks).toMatchObject([{ task_name: "a", pass_count: 2 }]);
  expect(runInfos(`${out}_resume_resume`)).toEqual(runInfos(`${out}_resume`));

  for (const change of ["terminal_env.agent.agent=noop", "terminal_env.env.reward_fn=binary"]) {
    const { code, stderr } = await slotpool(["eval", "--resume", out, change]);
    expect(code).toBe(2);
    expect(stderr).toContain(`it ran with ${change.split("=")[0]}=`);
  }
  expect(existsSync(`${out}_resume_2`)).toBe(false);
});

test("a resume gives a broken verifier no second try, but reruns a task that changed", async () => {
  const mute = {
    "tasks/mute/task.toml": `[environment]\ndocker_image = "${BASE_IMAGE}"`,
    "tasks/mute/instruction.md": "Wait.",
    "tasks/mute/solution/solve.sh": "#!/bin/bash\ntrue",
    "tasks/mute/tests/test.sh": "#!/bin/bash\ntrue",
  };
  const { cwd, args, out } = workspace({ ...mute, ...shortTask("a") });
  const first = await slotpool([...args, ...onPool("farm", pool.url), ORACLE], { cwd });
  expect(runInfos(out)).toMatchObject([
    { reward: 1 },
    { error_info: { cause: "verifier_broken" } },
  ]);
  expect(first.stderr).not.toContain("--resume");

  const other = writeTree(tempDir(), { ...mute, ...shortTask("a", { expected_output: "other" }) });
  const { stderr } = await slotpool(["eval", "--resume", out, `dataset=${other}/tasks`]);
  expect(stderr).toContain("Not keeping the rollouts of 1 task that changed since: a.");
  expect(runInfos(`${out}_resume`)).toMatchObject([{ reward: 0 }, runInfos(out)[1]]);
});

test("SETA's own folders are resumed: rewards are kept, and the rest runs", async () => {
  const model = await startScriptedModel(() => ({ content: "No." }));
  onTestFinished(() => model.stop());
  const config = `terminal_env:
  model: { model_platform: sglang, model_type: m, url: "${model.url}", api_key: "" }
  runtime: { env_type: docker, trial_root: "", toolkit: auto }
n_trajs: 2
seed: 42
dataset: tasks
trial_name: old`;
  const trial = (folder: string, task_name: string, traj_i: number, reward: number | null) => {
    const uid = `${task_name}_t${traj_i}_abcdef`;
    const error_info = reward === null ? { stage: "3_evaluate", error_message: "lost" } : {};
    const info = { task_name, uid, traj_i, error_info, reward, evaluation: {}, agent_summary: {} };
    return { [`${folder}/trials/${uid}/run_info.json`]: JSON.stringify(info) };
  };
  const { cwd } = workspace({
    ...shortTask("a"),
    ...shortTask("b"),
    "old/eval_config.yaml": config,
    "other/eval_config.yaml": config,
    ...trial("old", "a", 0, 1),
    ...trial("old", "a", 1, null),
    ...trial("other", "b", 0, 1),
    "old/trials/b_t1_abcdef/run_info.json": '{"task_name": "b", "ui',
  });
  const resume = ["eval", "--json", "--resume", "old", "other"];
  const changed = await slotpool([...resume, "terminal_env.model.model_type=n"], { cwd });
  expect(changed.stderr).toContain('model_type="m", not "n"');

  const { code, stdout, stderr } = await slotpool(resume, { cwd });
  expect(code, stderr).toBe(0);
  expect(stderr).toMatch(/b_t1_abcdef.*runs again/);
  expect(model.requests).toHaveLength(2);
  expect(JSON.parse(stdout)).toMatchObject({ total_trajs: 4, pass_count: 2, error_count: 0 });
  expect(runInfos(join(cwd, "old_resume")).map((info) => info.reward)).toEqual([1, 0, 1, 0]);
});
