import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { failedResult, type RolloutResult, SlotpoolError } from "@slotpool/protocol";
import { expect, test } from "vitest";
import { tempDir } from "../../../../../test/support/temp.ts";
import { inertFileName } from "../../terminal/inert.ts";
import { EvalConfig } from "../config/schema.ts";
import { report } from "../display/report.ts";
import { chooseFolder, claimFolder } from "./folder-name.ts";
import { newTrial, OutputFolder } from "./output-folder.ts";
import { Row } from "./run-info.ts";

const graded = (reward: number, passed: boolean, rest: object = {}): RolloutResult => ({
  ...failedResult("setup", ""),
  failure: null,
  reward,
  passed,
  evaluation: { test_a: Number(passed) },
  rewardFile: "verifier/ctrf.json",
  timings: { lease: { startMs: 0, endMs: 1000 }, agent: { startMs: 1000, endMs: 3500 } },
  agent: {
    terminationReason: "task_finished",
    turns: 2,
    toolCalls: 3,
    maxParallelToolCalls: 2,
    rejectedToolCalls: 0,
    parseErrors: 1,
    promptTokens: 100,
    completionTokens: 10,
    cachedTokens: 0,
  },
  ...rest,
});
const lost = (message: string) => failedResult("agent", new SlotpoolError("node_lost", message));

async function write(results: [task: string, index: number, result: RolloutResult][]) {
  const path = tempDir();
  const output = new OutputFolder(path, EvalConfig.parse({ n_trajs: 2 }));
  await output.begin(undefined, {});
  for (const [task, index, result] of results) {
    await output.record(newTrial(task, index), { result, earlierFailures: [] });
  }
  const summary = await output.writeSummary(0);
  output.close();
  const read = (...parts: string[]) => readFileSync(join(path, ...parts), "utf8");
  return { path, summary, read, uids: readdirSync(join(path, "trials")) };
}

test("a rollout's files have SETA's fields and stage names", async () => {
  const { read, uids } = await write([["t", 1, graded(1, true)]]);
  const [uid = ""] = uids;
  expect(uid).toMatch(/^t_t1_[0-9a-f]{6}$/);
  const info = JSON.parse(read("trials", uid, "run_info.json"));
  expect(info).toMatchObject({
    task_name: "t",
    uid,
    traj_i: 1,
    reward: 1,
    evaluation: { test_a: 1 },
    agent_summary: { important_termination_reason: "task_finished", total_tokens: 110 },
    cache_stats: null,
    format_version: 1,
    passed: true,
    reward_file: "verifier/ctrf.json",
    attempts: 1,
  });
  expect(info.error_info).toEqual({});
  expect(info.timings).toEqual({ "2_run_agent": { start: 1, end: 3.5, elapsed: 2.5 } });
  expect(JSON.parse(read("trials", uid, "perf_trace.json")).traceEvents.slice(2)).toMatchObject([
    { ph: "B", name: "2_run_agent", ts: 1_000_000 },
    { ph: "E", name: "2_run_agent", ts: 3_500_000 },
  ]);
});

test("results.csv is spelt as Python writes it, in the order of the tasks", async () => {
  const { read } = await write([
    ["10", 0, lost('It said "no", twice')],
    ["9", 1, graded(-0.2, false)],
    ["9", 0, graded(1, true)],
  ]);
  expect(
    read("results.csv")
      .replace(/_[0-9a-f]{6},/g, ",")
      .split("\r\n"),
  ).toEqual([
    "task_name,traj_i,uid,reward,error,error_stage,error_message,iteration_count," +
      "termination_reason,total_tool_calls,max_parallel_tool_call,parse_error_count," +
      "prompt_tokens,completion_tokens,total_tokens",
    "9,0,9_t0,1.0,False,,,2,task_finished,3,2,1,100,10,110",
    "9,1,9_t1,-0.2,False,,,2,task_finished,3,2,1,100,10,110",
    '10,0,10_t0,,True,2_run_agent,"It said ""no"", twice",,,,,,,,',
    "",
  ]);
});

test("the summary counts verdicts, not rewards of 1, and leaves nulls out of its estimates", async () => {
  const { summary, read } = await write([
    ["a", 0, graded(1.2, true)],
    ["a", 1, graded(0.5, false, { limitsHit: ["agent_time"] })],
    ["b", 0, graded(1.2, true, { limitsHit: ["agent_time", "turns"] })],
    ["b", 1, lost("gone")],
    ["c", 0, lost("gone")],
  ]);
  expect(JSON.parse(read("summary.json"))).toEqual(summary);
  expect(summary).toMatchObject({
    total_trajs: 5,
    error_count: 2,
    null_count: 2,
    pass_count: 2,
    pass_ratio: 0.4,
    reward: { mean: 0.9667, std: 0.4041, min: 0.5, max: 1.2 },
    pass_at_k: { 1: { value: 0.75, tasks: 2, nulls_left_out: 2 }, 2: { value: 1, tasks: 1 } },
    confidence_interval: { level: 0.95, tasks: 2, nulls_left_out: 2 },
    limits_hit: { agent_time: 2, turns: 1 },
    failures_by_cause: { node_lost: 2 },
    tasks: [
      { task_name: "a", pass_rate: 0.5, interval: { low: 0.0945, high: 0.9055 } },
      { task_name: "b", pass_rate: 1, null_count: 1 },
      { task_name: "c", pass_rate: null, interval: null },
    ],
  });
  expect(report(summary)).toMatch(/No reward +2, left out of pass@k and the mean: node_lost 2/);
  expect(read("failed", "b.txt")).toContain("node_lost\ngone");
});

test("a long results.csv is whole and in order, whatever order its rollouts ended in", async () => {
  const indexes = Array.from({ length: 150 }, (_, index) => index);
  const { read } = await write(indexes.toReversed().map((i) => ["a", i, lost("é".repeat(900))]));
  const lines = read("results.csv").split("\r\n").slice(1, -1);
  expect(lines.map((line) => Number(/^a,(\d+),.*,é{900},+$/.exec(line)[1]))).toEqual(indexes);
});

test("rollouts that ran under emulation say so", async () => {
  const { summary, read, uids } = await write([["a", 0, graded(1, true, { emulated: true })]]);
  expect(JSON.parse(read("trials", uids[0], "run_info.json")).emulated).toBe(true);
  expect(report(summary)).toMatch(/Emulated +1 rollout/);
});

test("an eval with no result yet has a summary without estimates", async () => {
  const { summary } = await write([]);
  expect(summary).toMatchObject({ pass_ratio: 0, confidence_interval: null });
  expect(summary.reward).toEqual({ mean: null, std: 0, min: null, max: null });
  expect(summary.pass_at_k).toEqual({});
});

test("hostile names and messages stay inert in paths, the CSV and the report", async () => {
  const names = ["../../up", "=cmd()", "\x1b[2Jx\ny", "__proto__", "é".repeat(255), ".", "-rf"];
  const { path, summary, read, uids } = await write(
    names.map((name) => [name, 0, lost("@SUM(1)\r\n\x1b]0;title\x07\x9b\u202e")]),
  );
  expect(uids).toHaveLength(names.length);
  expect(readdirSync(join(path, "failed"))).toHaveLength(names.length);
  expect(summary.tasks.map((task) => task.task_name).sort()).toEqual(names.toSorted());

  const lines = read("results.csv").split("\r\n");
  expect(lines).toHaveLength(names.length + 2);
  expect(lines.join(",")).not.toMatch(/,"?[=@+-]/);
  const shown = [...lines, report(summary), read("summary.json"), read("failed", "__proto__.txt")];
  expect(shown.join("").replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
});

test("names that differ only in their unsafe parts get different files", () => {
  expect(new Set(["a/b", "a b", "a_b"].map(inertFileName)).size).toBe(3);
  expect(inertFileName("fix-git_2.0")).toBe("fix-git_2.0");
});

test.each([
  [1.2, { a: 1, b: 1 }, true],
  [1, { a: 1, b: 0 }, false],
  [1, {}, true],
  [null, {}, false],
])("SETA's reward %s with the scores %j counts as passed: %s", (reward, evaluation, passed) => {
  const info = { task_name: "t", uid: "u", traj_i: 0, error_info: {}, agent_summary: {} };
  expect(Row.parse({ ...info, reward, evaluation }).passed).toBe(passed);
});

test("evals that start together never share a folder", async () => {
  const config = (trial_name: string) =>
    EvalConfig.parse({ output_dir, trial_name, terminal_env: { model: { model_type: "Q/M-8B" } } });
  const output_dir = tempDir();
  const automatic = chooseFolder(config(""), undefined);
  expect(automatic.path).toMatch(/\/eval\/M-8B_\d{8}_\d{6}$/);
  expect(new Set(await Promise.all([1, 2, 3].map(() => claimFolder(automatic)))).size).toBe(3);

  const named = chooseFolder(config("mine"), undefined);
  await claimFolder(named);
  await expect(claimFolder(named)).rejects.toThrow("exists already");
});

test("the summary names the tasks whose rollouts ran different images", async () => {
  const on = (imageContentId: string) => graded(1, true, { imageContentId });
  const { summary } = await write([
    ["mixed", 0, on("a")],
    ["mixed", 1, on("b")],
    ["same", 0, on("b")],
    ["same", 1, lost("It never had one.")],
  ]);
  expect(summary.mixed_image_tasks).toEqual(["mixed"]);
});
