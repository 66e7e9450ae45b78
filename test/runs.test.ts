// `slotpool eval --detach` and `slotpool runs`.
import { existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  allText,
  heldModel,
  ORACLE,
  onPool,
  readJson,
  runInfos,
  shortTask,
  workspace,
} from "./eval-support.ts";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { clientOf, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { tempDir, writeTree } from "./support/temp.ts";

const MODEL_KEY = "sk-model-0123456789";

let pool: Awaited<ReturnType<typeof startPool>>;
beforeAll(async () => {
  pool = await startPool({ slots: 2, args: ["--label", "cuda=12.10"] });
});
afterAll(() => pool.stop());

/** In a folder with no dataset and no config, as on another machine. */
const elsewhere = tempDir();
const startRuns = (...args: string[]) =>
  spawnSlotpool(["runs", ...args, "--scheduler", pool.url], { cwd: elsewhere });
const runs = (...args: string[]) => startRuns(...args).done;

async function detach(files: Record<string, string>, ...extra: string[]) {
  const { cwd, args, out } = workspace(files);
  const ended = await slotpool([...args, ...onPool("farm", pool.url), "--detach", ...extra], {
    cwd,
  });
  return { ...ended, cwd, out, runId: /eval-[0-9a-f]{12}/.exec(ended.stdout)?.[0] ?? "" };
}

test("a detached run outlives its eval and its followers, and is downloaded bit by bit", async () => {
  const model = await heldModel(["slow"]);
  const { code, stdout, stderr, cwd, out, runId } = await detach(
    { ...shortTask("quick"), ...shortTask("slow") },
    `terminal_env.model.url=${model.url}`,
    `terminal_env.model.api_key=${MODEL_KEY}`,
  );
  expect(code, stderr).toBe(0);
  expect(stdout).toContain(`slotpool runs follow ${runId} --scheduler ${pool.url}\n`);
  expect(stdout).toContain(`slotpool runs download ${runId} --scheduler ${pool.url} ${out}\n`);
  expect(readdirSync(cwd)).toEqual(["tasks"]);
  expect(JSON.stringify(await clientOf(pool.url).runManifest(runId))).not.toContain(MODEL_KEY);

  const impatient = startRuns("follow", runId);
  await expect.poll(impatient.output).toContain("[1/2] quick #0 passed");
  impatient.child.kill("SIGINT");
  expect((await impatient.done).code).toBe(130);
  expect(impatient.output()).toContain("The run goes on");

  const folder = join(elsewhere, "outputs/runs", runId);
  const partial = await runs("download", runId, "--json");
  expect(partial.code, partial.stderr).toBe(0);
  expect(JSON.parse(partial.stdout)).toMatchObject({ pass_count: 1, unfinished_count: 1 });
  const resume = await slotpool(["eval", "--resume", folder, "--dry-run"]);
  expect(resume.stderr).toContain(`holds only a part of the run ${runId}`);
  const first = join(folder, "trials", runInfos(folder)[0].uid, "trajectory.json");
  const fetchedAtMs = statSync(first).ctimeMs;

  const follower = startRuns("follow", runId);
  model.release("slow");
  const followed = await follower.done;
  expect(followed.code, followed.stderr).toBe(0);
  expect(followed.stdout).toMatch(/Passed +2 of 2 rollouts/);

  const rest = await runs("download", runId);
  expect(rest.stderr).toContain("[1/1] slow #0 passed");
  expect(statSync(first).ctimeMs).toBe(fetchedAtMs);
  expect(readJson(folder, "summary.json")).toMatchObject({ pass_count: 2, unfinished_count: 0 });
  expect(readJson(folder, "eval_state.json").download).toEqual({ run_id: runId, complete: true });
  expect(allText(folder)).not.toContain(MODEL_KEY);
});

test("a download is the folder that the attached eval wrote, and mends itself", async () => {
  const { cwd, args, out } = workspace({
    ...shortTask("right"),
    ...shortTask("wrong", { solution: "true" }),
    ...shortTask("unsolved", { solution: undefined }),
  });
  const { stderr } = await slotpool([...args, ...onPool("farm", pool.url), ORACLE], { cwd });
  const [runId] = /eval-[0-9a-f]{12}/.exec(stderr) ?? [""];
  const folder = join(tempDir(), "copy");
  expect((await runs("download", runId, folder)).code).toBe(0);
  // As a download that was killed leaves it.
  const cut = join(folder, "trials", runInfos(folder)[0].uid);
  rmSync(join(cut, "run_info.json"));
  writeTree(cut, { "trajectory.json": "{" });
  expect((await runs("download", runId, folder)).code).toBe(0);

  const filesOf = (root: string) =>
    readdirSync(root, { recursive: true, encoding: "utf8" })
      .filter((name) => name !== "eval_state.json" && statSync(join(root, name)).isFile())
      .sort()
      .map((name) => [name, readFileSync(join(root, name), "utf8").replaceAll(root, "")]);
  expect(filesOf(folder)).toEqual(filesOf(out));
  expect(readJson(folder, "summary.json")).toMatchObject({
    total_trajs: 2,
    skipped_tasks: [{ task_name: "unsolved" }],
  });

  const refused = await runs("download", runId, cwd);
  expect(refused.code).toBe(2);
  expect(refused.stderr).toContain("Name an empty or a new folder");
  expect(existsSync(join(cwd, "trials"))).toBe(false);
});

test("a run is listed with its tenant and priority, and cancelled", async () => {
  const model = await heldModel(["held"]);
  const { stdout, runId } = await detach(
    shortTask("held"),
    "--json",
    `terminal_env.model.url=${model.url}`,
    "terminal_env.runtime.tenant=team-a",
    "terminal_env.runtime.priority=-5",
    "terminal_env.runtime.node_labels.cuda=12.10",
  );
  expect(JSON.parse(stdout)).toMatchObject({ id: runId, state: "running" });
  await expect.poll(() => model.started).toEqual(["held"]);
  expect((await runs()).stdout).toMatch(
    new RegExp(`\n${runId} +run +team-a +-5 +running +0/1 +1 `),
  );

  expect((await runs("cancel", runId)).stdout).toContain(`Cancelled ${runId}`);
  const followed = await runs("follow", runId, "--json");
  expect(followed.code).toBe(1);
  expect(JSON.parse(followed.stdout)).toMatchObject({ total_trajs: 0, unfinished_count: 1 });
  const listed = await runs("list", "--json", "--limit", "1");
  expect(JSON.parse(listed.stdout).runs).toMatchObject([{ id: runId, state: "cancelled" }]);
});

test.each(["remote_docker", "farm"])("%s keeps to nodes with its labels", async (envType) => {
  const { cwd, args, out } = workspace(shortTask("a"));
  const labels = "terminal_env.runtime.node_labels={cuda: 11}";
  await slotpool([...args, ...onPool(envType, pool.url), ORACLE, labels], { cwd });
  expect(runInfos(out)).toMatchObject([
    { error_info: { cause: "never_fits", error_message: expect.stringContaining("cuda") } },
  ]);
});

test("a program's run is downloaded too, with two groups of one task kept apart", async () => {
  const task = harborTask(rewardIf("true"));
  const config = { agent: { kind: "noop" } };
  const runId = await submit(clientOf(pool.url), [task, task], { config });
  expect((await runs("follow", runId)).code).toBe(0);
  const folder = tempDir();
  const { stdout } = await runs("download", runId, folder, "--json");
  expect(JSON.parse(stdout)).toMatchObject({ agent: { agent: "noop" }, pass_count: 2 });
  expect(runInfos(folder).map((info) => info.traj_i)).toEqual([0, 1]);
});

test.each([
  ["follow", "nope"],
  ["cancel", "nope"],
  ["download", "../\u001b[2J"],
])("%s of an unknown run names the fix", async (verb, id) => {
  const { code, stderr } = await runs(verb, id);
  expect(code).toBe(2);
  expect(stderr).toMatch(
    /^slotpool: \P{Cc}+ has no run \P{Cc}+: slotpool runs --scheduler \S+\n$/u,
  );
});
