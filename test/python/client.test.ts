// Runs the Python client's tests in one pytest, and reports each as a test of its own.
import { execFile, execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { root } from "../../scripts/workspace.mjs";
import { tempDir } from "../support/temp.ts";
import { inheritedVariables } from "../support/variables.ts";

const SUITE_TIMEOUT_MS = 600_000;

const venv = process.env.SLOTPOOL_TEST_VENV;
if (!venv) throw new Error("SLOTPOOL_TEST_VENV is not set. Run this through scripts/test.");

const python = join(venv, "bin/python");
const pytest = [
  "-m",
  "pytest",
  "-q",
  ...(process.env.SLOTPOOL_LONG_TESTS ? [] : ["-m", "not long"]),
];
const report = join(tempDir(), "report.jsonl");
const options = {
  cwd: join(root, "clients/python"),
  env: { ...inheritedVariables(), SLOTPOOL_TEST_REPORT: report },
  encoding: "utf8",
  killSignal: "SIGINT",
  timeout: SUITE_TIMEOUT_MS - 30_000,
} as const;

const names = execFileSync(python, [...pytest, "--collect-only"], options)
  .split("\n")
  .filter((line) => line.includes("::"));

let phases: { name: string; outcome: string; detail: string }[] = [];
let output = "";

beforeAll(async () => {
  output = await new Promise((resolve) => {
    execFile(python, pytest, options, (_error, stdout, stderr) => resolve(stdout + stderr));
  });
  const lines = existsSync(report) ? readFileSync(report, "utf8").trim().split("\n") : [];
  phases = lines.map((line) => JSON.parse(line));
}, SUITE_TIMEOUT_MS);

test.for(names)("%s", (name) => {
  const own = phases.filter((phase) => phase.name === name);
  const detail = own.map((phase) => phase.detail).join("") || output.slice(-2000);
  // Its set-up, its call and its teardown.
  expect(
    own.map(({ outcome }) => outcome),
    detail,
  ).toEqual(["passed", "passed", "passed"]);
});
