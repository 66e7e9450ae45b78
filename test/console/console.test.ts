// The console in a real browser, on a real pool. The tests build on each other.
import { once } from "node:events";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { onPool, shortTask, workspace } from "../eval-support.ts";
import { slotpool, spawnSlotpool } from "../support/cli.ts";
import { startPool } from "../support/pool.ts";
import { startScriptedModel } from "../support/scripted-model.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { openPage, screenshot, textOf } from "./browser.ts";

const KEY = "pool-key-0123456789";
const MODEL_KEY = "sk-model-0123456789";
const MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script>';
const env = { SLOTPOOL_API_KEY: KEY, SLOTPOOL_MODEL_API_KEY: MODEL_KEY };

let pool: Awaited<ReturnType<typeof startPool>>;
let model: Awaited<ReturnType<typeof startScriptedModel>>;
/** The model holds each later turn of the task "slow" until this is called. */
let answer: (() => void) | undefined;

beforeAll(async () => {
  pool = await startPool({ slots: 1, env, args: ["--label", "zone=a"] });
  model = await startScriptedModel(async ({ body, turn }) => {
    const task = /Solve (\w+)/.exec(JSON.stringify(body))?.[1];
    if (task === "outage") return { status: 503 };
    if (task === "wrong") return { content: "I give up." };
    if (turn > 0) await new Promise<void>((go) => (answer = go));
    const command = `echo '${MARKUP} ${MODEL_KEY}'; echo done > /tmp/answer`;
    if (turn === 0) return { content: MARKUP, calls: [["shell_exec", { id: "a", command }]] };
    const note = { note_name: "plan", content: "The answer is written." };
    return turn === 1 ? { calls: [["create_note", note]] } : { content: "All done." };
  });
});
afterAll(async () => {
  await pool.stop();
  await model.stop();
});

const { cwd, args, out } = workspace({
  ...shortTask("slow", { run_tests: "echo checking >&2; cat /tmp/answer" }),
  ...shortTask("wrong"),
  ...shortTask("outage"),
});

function startEval(...more: string[]) {
  const settings = [`terminal_env.model.url=${model.url}`, "terminal_env.model.max_retries=0"];
  const tries = "terminal_env.runtime.max_attempts=2";
  settings.push("terminal_env.agent.tool_names=[shell_exec,create_note]");
  return spawnSlotpool([...args, ...onPool("farm", pool.url), ...settings, tries, ...more], {
    cwd,
    env,
  });
}

async function signIn() {
  const page = await openPage(pool.url);
  await page.getByLabel("API key").fill(KEY);
  await page.getByRole("button", { name: "Open" }).click();
  return page;
}

async function letModelAnswer() {
  await expect.poll(() => answer).toBeDefined();
  answer?.();
  answer = undefined;
}

test("asks for the key, shows an idle pool, and drains a node", async () => {
  const page = await openPage(pool.url);
  for (const key of ["wrong-key", KEY]) {
    await page.getByLabel("API key").fill(key);
    await page.getByRole("button", { name: "Open" }).click();
    if (key === KEY) break;
    await expect.poll(textOf(page)).toContain("wrong or revoked");
    await screenshot(page, "key");
  }
  await expect.poll(textOf(page)).toMatch(/healthy.*zone=a.*Nobody waits/s);
  await page.getByRole("button", { name: "Drain" }).click();
  await page.getByRole("button", { name: "Restore" }).waitFor();
  expect((await slotpool(["nodes", "--scheduler", pool.url], { env })).stdout).toContain("drained");
  await page.getByRole("button", { name: "Restore" }).click();
  await page.getByRole("button", { name: "Drain" }).waitFor();

  await page.getByRole("link", { name: "Runs" }).click();
  await expect.poll(textOf(page)).toContain("No runs yet");
  await screenshot(page, "no-runs");
  await page.goto(`${pool.url}/#/runs/unknown`);
  await expect.poll(textOf(page)).toContain("There is no run unknown");
});

test("follows a rollout from its slot as it grows, and what was written stays text", async () => {
  const running = startEval("--tasks", "slow", "wrong", "outage");
  const page = await signIn();
  await expect.poll(() => answer).toBeDefined();
  await page.getByRole("button", { name: pool.nodeId }).click();
  await expect.poll(textOf(page)).toMatch(/Held by.*Who waits.*Why/s);
  await screenshot(page, "pool");
  await page.getByRole("region", { name: "Nodes" }).getByRole("link").click();

  await expect.poll(textOf(page)).toContain(`${MARKUP} [redacted]`);
  expect(await textOf(page)()).toMatch(/running: agent.*Timeline/s);
  await letModelAnswer();
  await expect.poll(textOf(page)).toMatch(/notes\/plan\.md\s+The answer is written/);
  await screenshot(page, "rollout-live");
  await letModelAnswer();
  await expect.poll(textOf(page)).toMatch(/passed.*All done\..*checking/s);
  await screenshot(page, "rollout");
  expect(await page.content()).not.toContain(MODEL_KEY);
  expect(await page.locator("main img, main script").count()).toBe(0);
  expect(await page.title()).toBe("slotpool");

  await running.done;
  await page.getByRole("link", { name: "this run" }).click();
  await expect.poll(textOf(page)).toMatch(/3 of 3.*50\.0%\s+1 of 2 graded/s);
  expect(await textOf(page)()).toMatch(
    /model_unreachable 1 rollout without a reward, 1 attempt tried/,
  );
  const cells = page.locator("a.cell");
  expect((await cells.evaluateAll((all) => all.map((cell) => cell.className))).sort()).toEqual([
    "cell failed",
    "cell lost",
    "cell passed",
  ]);
  await page.getByRole("img", { name: "Mean seconds" }).waitFor();
  await screenshot(page, "run");
  await page.locator("a.lost").click();
  await expect
    .poll(textOf(page))
    .toMatch(/no reward.*model_unreachable, in agent.*Attempt 1 failed/s);
  await screenshot(page, "rollout-lost");
});

test("cancels a run, compares two, and says when the scheduler is gone", async () => {
  const running = startEval("trial_name=second", "--tasks", "slow");
  const page = await signIn();
  await expect.poll(() => answer).toBeDefined();
  await page.getByRole("link", { name: "Runs" }).click();
  await page.getByRole("link", { name: /second/ }).click();
  await page.locator("a.cell.running").waitFor();
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByRole("button", { name: "Cancel run" }).click();
  expect((await running.done).stderr).toContain("was cancelled");

  await page.getByRole("link", { name: "Runs" }).click();
  for (const at of [0, 1]) await page.getByRole("checkbox").nth(at).check();
  await page.getByRole("link", { name: "Compare" }).click();
  await expect.poll(textOf(page)).toContain("No task was graded in both runs");

  await page.getByRole("link", { name: "Pool" }).click();
  await expect.poll(textOf(page)).toContain("healthy");
  await pool.stop();
  await expect.poll(textOf(page)).toMatch(/does not answer.*out of date.*Nodes/s);
  await screenshot(page, "away");
});

test("slotpool view shows our folder beside one of SETA's, with no pool", async () => {
  const trial = (task_name: string, reward: number) => ({
    [`trials/${task_name}_t0/run_info.json`]: JSON.stringify({
      task_name,
      uid: task_name,
      traj_i: 0,
      reward,
    }),
  });
  const setas = writeTree(join(tempDir(), "setas"), { ...trial("slow", 1), ...trial("wrong", 1) });
  const { child } = spawnSlotpool(["view", "--json", out, setas]);
  const page = await openPage(JSON.parse(String(await once(child.stdout, "data"))).url);
  for (const id of ["folder-1", "folder-2"]) await page.getByLabel(id).check();
  await page.getByRole("link", { name: "Compare" }).click();
  await expect.poll(textOf(page)).toMatch(/50\.0%.*100\.0%.*\+50\.0 points.*1 not graded in both/s);
  await screenshot(page, "compare");

  await page.getByRole("link", { name: "run", exact: true }).click();
  await expect.poll(textOf(page)).toContain("model_unreachable");
  await page.locator("a.passed").click();
  await expect.poll(textOf(page)).toMatch(/Timeline.*verify.*All done\..*checking/s);
  expect(await page.getByRole("link", { name: "Pool" }).count()).toBe(0);

  const refused = await slotpool(["view", cwd]);
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining("it has no trials/") });
});
