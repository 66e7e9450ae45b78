import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { root } from "../../scripts/workspace.mjs";
import { tempDir } from "../support/temp.ts";
import { check } from "./checker/check.ts";
import { figuresOf } from "./checker/figures.ts";
import { readHistory } from "./history.ts";

/** The suite gives up sooner by itself, and says what it was waiting for. */
const timeout = 1_200_000;

/** If the test fails, the history and the logs stay in outputs/. */
async function runSuite(...args: string[]) {
  const folder = join(root, "outputs", `faults-test-${Date.now()}`);
  const launcher = join(root, "test/faults/launch.mjs");
  const child = spawn(process.execPath, [launcher, `--out=${folder}`, "--rollouts=1", ...args]);
  onTestFinished(({ task }) => {
    child.kill();
    if (task.result?.state === "pass") rmSync(folder, { recursive: true });
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (chunk) => {
      output += chunk;
    });
  }
  const [code] = await once(child, "close");
  expect(output).toContain("The work is done");
  return { code, output, history: readHistory(join(folder, "history.jsonl")) };
}

/** A copy of the build, with each text, which one of its files must hold, replaced. */
function brokenBuild(...patches: [string, string][]): string {
  const dist = tempDir();
  cpSync(join(root, "dist"), dist, { recursive: true });
  const files = readdirSync(dist, { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".js"))
    .map((name) => join(dist, name));
  for (const [before, after] of patches) {
    const holders = files.filter((file) => readFileSync(file, "utf8").includes(before));
    expect(holders, `the files that hold ${before}`).not.toEqual([]);
    for (const file of holders) {
      writeFileSync(file, readFileSync(file, "utf8").replace(before, after));
    }
  }
  return dist;
}

test("a cluster keeps its promises through a dozen faults", { timeout }, async () => {
  const { history, output } = await runSuite("--seed=856", "--faults=12");
  expect(check(history), output).toEqual([]);
  const { faults, rollouts, knownRewards } = figuresOf(history);
  expect(faults).toBe(12);
  // So short a run has no share to speak of, and a rollout may meet a fault on each attempt.
  expect(knownRewards, output).toBeGreaterThan(0.9 * rollouts);
});

test("the checker catches a broken fence and a doubled result", { timeout }, async () => {
  const count = "this.parts.metrics.recorded(";
  const endLease = "this.node.endLease(leaseId).catch(";
  const secondKey = '"runs/" + run.runId + "/results/again.json"';
  const dist = brokenBuild(
    ["fence <= (journal.slots.get(slot)?.fence ?? -1)", "false"],
    // The scheduler's word would often end the stale lease before its request had an answer.
    [
      endLease,
      `new Promise((go) => setTimeout(go, 10000)).then(() => ${endLease}() => {})).catch(`,
    ],
    [count, `await this.parts.records.create(${secondKey}, JSON.stringify(recorded)); ${count}`],
  );
  const { code, history } = await runSuite("--seed=1", "--faults=0", `--dist=${dist}`);
  expect(check(history)).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ of: "promise 1", rule: "staleHolder" }),
      { of: "promise 3", rule: "oneResult", message: expect.stringMatching(/2 results as stored/) },
    ]),
  );
  expect(code).toBe(1);
});
