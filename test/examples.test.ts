import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join, parse } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { slotpool } from "./support/cli.ts";
import { docker } from "./support/docker.ts";
import { copyThroughWindows } from "./support/tasks.ts";
import { tempDir, writeTree } from "./support/temp.ts";

const EXAMPLES = fileURLToPath(new URL("../examples/tasks", import.meta.url));
const NAMES = readdirSync(EXAMPLES)
  .filter((file) => !file.startsWith("."))
  .map((file) => parse(file).name);

/** One of each format: one's Dockerfile runs a script, and one is about a missing run bit. */
const COPIED = ["git-lost-branch", "backup-script", "sort-photos"];

// Into a pipe, ls prints these two names on two lines.
const LISTING_TASK = `name: "example_task"
description: "List files in the current directory."
setup: |
  mkdir -p /tmp/example_task
  touch /tmp/example_task/file1.txt /tmp/example_task/file2.txt
run_tests: |
  ls /tmp/example_task
expected_output: |
  file1.txt  file2.txt
`;

interface RunInfo {
  task_name: string;
  node_id: string;
  passed: boolean | null;
  reward: number | null;
  evaluation: Record<string, number> | null;
  zero_reason: string | null;
}

function examplesWithWindowsCopies(): string {
  const dataset = tempDir();
  cpSync(EXAMPLES, dataset, { recursive: true });
  for (const file of readdirSync(EXAMPLES)) {
    const { name, ext } = parse(file);
    if (COPIED.includes(name)) {
      copyThroughWindows(join(EXAMPLES, file), join(dataset, `windows-${name}${ext}`));
    }
  }
  return dataset;
}

async function evaluate(dataset: string, agent: string): Promise<Record<string, RunInfo>> {
  const { code, stdout, stderr } = await slotpool(
    ["eval", "--json", `dataset=${dataset}`, `terminal_env.agent.agent=${agent}`, "n_trajs=1"],
    { cwd: tempDir() },
  );
  expect(code, stderr).toBe(0);
  const trials = join(JSON.parse(stdout).output_folder, "trials");
  const infos: RunInfo[] = readdirSync(trials).map((trial) =>
    JSON.parse(readFileSync(join(trials, trial, "run_info.json"), "utf8")),
  );
  expect(await docker("ps", "-aq", "--filter", `label=slotpool.node=${infos[0]?.node_id}`)).toBe(
    "",
  );
  return Object.fromEntries(infos.map((info) => [info.task_name, info]));
}

describe.each([
  { agent: "noop", passed: false },
  { agent: "oracle", passed: true },
])("with the $agent agent", ({ agent, passed }) => {
  let results: Record<string, RunInfo>;

  beforeAll(async () => {
    results = await evaluate(examplesWithWindowsCopies(), agent);
  }, 600_000);

  test.each(NAMES)(`%s ${passed ? "passes" : "fails"} by the verdict of its own tests`, (name) => {
    expect(results[name]).toMatchObject({ passed, zero_reason: null });
    expect(Object.keys(results[name]?.evaluation ?? {})).not.toEqual([]);
  });

  test.each(COPIED)("%s gives the same result when saved on Windows", (name) => {
    const { reward, evaluation } = results[name] ?? {};
    expect(results[`windows-${name}`]).toMatchObject({ passed, reward, evaluation });
  });
});

test("a short-form task passes however its whitespace falls, on Windows too", async () => {
  const dataset = writeTree(tempDir(), {
    "clean.yaml": LISTING_TASK,
    "windows.yaml": `\ufeff${LISTING_TASK.replace('"example_task"', "copy").replaceAll("\n", "\r\n")}`,
  });
  expect(await evaluate(dataset, "noop")).toMatchObject({
    example_task: { passed: true, reward: 1 },
    copy: { passed: true, reward: 1 },
  });
});
