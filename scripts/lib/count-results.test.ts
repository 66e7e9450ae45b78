import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../test/support/temp.ts";
import { root } from "../workspace.mjs";

const PASSES = 'test("passes", () => {});';

/** Runs a real vitest on the files, and counts its report as scripts/test does. */
function count(files: Record<string, string>, failedChecks: number): [string, number | null] {
  const cwd = writeTree(tempDir(), files);
  const options = { cwd, encoding: "utf8", timeout: 170_000 } as const;
  const vitest = spawnSync(
    join(root, "node_modules/.bin/vitest"),
    ["run", "--globals", "--maxWorkers=1", "--reporter=json", "--outputFile=report.json"],
    options,
  );
  const script = join(root, "scripts/lib/count-results.mjs");
  const args = [script, "report.json", `${vitest.status}`, `${failedChecks}`];
  const { stdout, status } = spawnSync(process.execPath, args, options);
  return [stdout.trim(), status];
}

test("a clean run succeeds", () => {
  expect(count({ "a.test.js": PASSES }, 0)).toEqual(["1 passed, 0 failed", 0]);
});

test("failed tests, files that cannot load and failed checks all count", () => {
  const files = {
    "a.test.js": `${PASSES} test("fails", () => expect(1).toBe(2));`,
    "b.test.js": 'import "./missing.js";',
  };
  expect(count(files, 2)).toEqual(["1 passed, 4 failed", 1]);
});

test("an unhandled rejection fails a run whose tests pass", () => {
  const source = 'test("leaks", () => { Promise.reject(new Error("lost")); });';
  expect(count({ "a.test.js": source }, 0)).toEqual(["1 passed, 1 failed", 1]);
});

test("a run with no test fails", () => {
  expect(count({}, 0)).toEqual(["0 passed, 1 failed", 1]);
});
