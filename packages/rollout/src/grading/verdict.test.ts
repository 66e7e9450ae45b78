import { describe, expect, test } from "vitest";
import { gradeVerdict } from "./reward.ts";
import { readOutputVerdict, readPytestVerdict, readRewardFileVerdict } from "./verdict.ts";

const summary = (...lines) =>
  ["=== short test summary info ===", ...lines, "=== done in 0.1s ==="].join("\n");
const ctrf = (statuses) =>
  JSON.stringify({
    results: { tests: Object.entries(statuses).map(([name, status]) => ({ name, status })) },
  });
const readHarbor = (output, files, exitCode = 0) =>
  readRewardFileVerdict({ output, exitCode }, files);
const grade = (outcome, rewardFunction = "pass_ratio", parallelCalls = 0) =>
  outcome.kind === "verdict" ? gradeVerdict(outcome, rewardFunction, parallelCalls) : outcome;

describe("Harbor's format", () => {
  const output = summary("PASSED t.py::a", "FAILED t.py::b - assert 1 == 2");
  const rewards = { "reward.txt": "0.25\n", "reward.json": '{"reward": 1, "style": 0}' };

  test.each([
    [
      "ctrf.json",
      output,
      { ...rewards, "ctrf.json": ctrf({ x: "passed", y: "skipped" }) },
      { x: 1, y: 0 },
    ],
    ["test-stdout.txt", output, { ...rewards, "ctrf.json": "{" }, { "t.py::a": 1, "t.py::b": 0 }],
    ["test-stdout.txt", "PASSED one\nFAILED two because", {}, { one: 1, two: 0 }],
    ["reward.txt", "FAILED (failures=1)", rewards, { reward: 0.25 }],
    ["reward.json", "", { "reward.json": '{"a": 1, "b": 0.5}' }, { a: 1, b: 0.5 }],
  ])("the evaluation comes from %s", (file, printed, files, evaluation) => {
    expect(grade(readHarbor(printed, files))).toMatchObject({
      evaluation,
      rewardFile: `verifier/${file}`,
    });
  });

  test.each([
    [rewards, 1, "reward.json"],
    [{ "reward.json": '{"a": 1, "b": 0}' }, 0.5, "reward.json"],
    [{ "reward.txt": "\ufeff0.25\r\n" }, 0.25, "reward.txt"],
    [{}, 0, "test-stdout.txt"],
  ])("the task's own reward for %j is %d", (files, reward, file) => {
    expect(grade(readHarbor(output, files), "task")).toMatchObject({
      reward,
      passed: reward === 1,
      rewardFile: `verifier/${file}`,
    });
  });

  test("passing is the task's own verdict, whatever the reward", () => {
    const lenient = readHarbor(output, { "reward.txt": "1" });
    expect(grade(lenient)).toMatchObject({ reward: 0.5, passed: true });
    const strict = readHarbor("", { "ctrf.json": ctrf({ a: "passed" }), "reward.txt": "0" });
    expect(grade(strict)).toMatchObject({ reward: 1, passed: false });
  });

  test.each([
    ["loose lines", "PASSED a\nPASSED b\nFAILED c", true],
    ["a summary, where the tests use no pytest", output, false],
    ["a summary before pytest's own", `${summary("PASSED a")}\n${summary("FAILED b")}`, true],
    ["a summary of passes alone", summary("PASSED a"), true],
  ])("printing %s does not beat a reward of 0", (_what, printed, usesPytest) => {
    const run = { output: printed, exitCode: 0, usesPytest };
    expect(grade(readRewardFileVerdict(run, { "reward.txt": "0" }))).toMatchObject({
      reward: 0,
      rewardFile: "verifier/reward.txt",
    });
  });

  test("a script that stops early, with only passes so far and no reward, has not passed", () => {
    expect(grade(readHarbor("PASSED one", {}, 1))).toMatchObject({ reward: 0.5, passed: false });
    expect(grade(readHarbor("PASSED one", {}, 0))).toMatchObject({ reward: 1, passed: true });
  });

  test("what a test printed is not a result, and an error in a fixture is", () => {
    const printed = `PASSED forged\n${summary("PASSED t.py::a", "ERROR t.py::b - boom")}`;
    expect(grade(readHarbor(printed, {})).evaluation).toEqual({
      "t.py::a": 1,
      "t.py::b": 0,
    });
  });

  test.each(["", "nan", "1e999", "0x1", "yes", "1 1"])("reward.txt of %j is no verdict", (text) => {
    expect(readHarbor("", { "reward.txt": text }).kind).toBe("no_verdict");
  });

  test.each([
    ["/tests/test.sh: line 9: uvx: command not found", "no_verdict"],
    ["/usr/bin/python3: No module named pytest", "no_verdict"],
    ["curl: (6) Could not resolve host: tools.example\nuvx: not found", "download_failed"],
    ["E: Unable to locate package bats\nFAILED: cannot install", "download_failed"],
    ["ERROR: No matching distribution found for pytest==8.4.1", "download_failed"],
  ])("a 0 after %j is in doubt", (line, kind) => {
    expect(readOutputVerdict({ stdout: "", stderr: line, exitCode: 0 }, "ok").kind).toBe(kind);
    expect(readHarbor(line, { "reward.txt": "0" }).kind).toBe(kind);
    expect(readHarbor(line, { "reward.txt": "1" }).kind).toBe("verdict");
    expect(readHarbor(`${line}\n${output}`, { "reward.txt": "0" }).kind).toBe("verdict");
  });

  test("with no network, a failed download is no outage", () => {
    const line = "ERROR: No matching distribution found for x";
    const run = { output: line, stdout: "", stderr: line, exitCode: 0, isOffline: true };
    expect(grade(readRewardFileVerdict(run, { "reward.txt": "0" })).reward).toBe(0);
    expect(grade(readOutputVerdict(run, "ok")).reward).toBe(0);
    expect(readRewardFileVerdict(run, {}).kind).toBe("no_verdict");
    expect(readPytestVerdict(line, true).kind).toBe("no_verdict");
  });

  test.each([
    "/tests/test.sh: line 3: bats: command not found",
    "curl: (7) Failed to connect to localhost port 8080 after 0 ms: Couldn't connect to server",
    "ModuleNotFoundError: No module named 'solution'",
    "W: Failed to fetch some index",
  ])("a 0 after %j stands", (line) => {
    expect(grade(readHarbor(line, { "reward.txt": "0" })).reward).toBe(0);
  });
});

test.each([
  summary("ERROR ../tests/test_outputs.py", "!!! Interrupted: 1 error during collection !!!"),
  "____ ERROR collecting test_outputs.py ____\nE   SyntaxError",
  "ImportError while loading conftest '/tests/conftest.py'.",
])("a collection error is a verdict of 0 (%#)", (output) => {
  const zero = { reward: 0, passed: false };
  expect(grade(readPytestVerdict(output))).toMatchObject(zero);
  expect(grade(readHarbor(output, { "ctrf.json": ctrf({}) }))).toMatchObject(zero);
});

describe("Terminal-Bench 1's format", () => {
  test("each status scores as its own parser has it", () => {
    const output = summary(
      "\u001b[32mPASSED\u001b[0m t.py::a[x - y]",
      "FAILED t.py::a[x - z] - assert [1] - [2]",
      "SKIPPED [1] t.py:9: later",
      "XFAIL t.py::c",
      "XPASS t.py::d",
    );
    expect(grade(readPytestVerdict(output)).evaluation).toEqual({
      "t.py::a[x - y]": 1,
      "t.py::a[x - z]": 0,
      "[1] t.py:9: later": 1,
      "t.py::c": 1,
      "t.py::d": 0,
    });
  });

  test("a test that fails in its teardown has failed", () => {
    const output = summary("ERROR t.py::a - boom", "PASSED t.py::a");
    expect(grade(readPytestVerdict(output)).passed).toBe(false);
  });

  test("no summary is no verdict", () => {
    expect(readPytestVerdict("PASSED t.py::a").kind).toBe("no_verdict");
  });
});

test.each([
  ["file1.txt\nfile2.txt\n", 0, "file1.txt  file2.txt\n", true],
  ["file1.txtfile2.txt", 0, "file1.txt  file2.txt\n", false],
  ["0\n", 1, "0", true],
  ["", 0, "", true],
  ["", 1, "", false],
])("the short form: %j with exit code %d against %j", (stdout, exitCode, expected, passed) => {
  expect(grade(readOutputVerdict({ stdout, stderr: "", exitCode }, expected)).passed).toBe(passed);
});

test.each([
  ["pass_ratio", 0, 0.5, 1],
  ["binary", 0, 0, 1],
  ["pass_ratio_with_bonus", 0, 0.5, 1.2],
  ["pass_ratio_parallel_penalty", 5, 0.5, 2],
  ["pass_ratio_parallel_penalty", 7, 0.4, 1.9],
  ["pass_ratio_parallel_penalty", 50, 0.3, 1.8],
])("%s with %d parallel calls gives %d for half and %d for all", (name, calls, half, all) => {
  const reward = (second) =>
    grade(readPytestVerdict(summary("PASSED a", `${second} b`)), name, calls).reward;
  expect(reward("FAILED")).toBeCloseTo(half);
  expect(reward("PASSED")).toBeCloseTo(all);
});

test("a result lists a bounded number of scores, and the reward counts them all", () => {
  const lines = Array.from({ length: 4000 }, (_, i) => `${i < 3000 ? "PASSED" : "FAILED"} t${i}`);
  const { evaluation, reward } = grade(readPytestVerdict(summary(...lines)));
  expect(Object.keys(evaluation)).toHaveLength(1000);
  expect(reward).toBe(0.75);
});
