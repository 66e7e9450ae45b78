import { execFile } from "node:child_process";
import { cpSync, existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll } from "vitest";
import { root } from "../scripts/workspace.mjs";
import { BASE_IMAGE } from "./support/docker.ts";
import { tempDir, writeTree } from "./support/temp.ts";

// With a cold cache, npm downloads every dependency.
export const INSTALL_TIMEOUT_MS = 900_000;
export const INSTALL_FLAGS = ["--prefer-offline", "--no-audit", "--no-fund"];

// A git hook's variables would point git at the checkout, and NODE_PATH could hide a missing package.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(NODE_PATH|GIT_(DIR|INDEX|WORK))/.test(name)),
);

export async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  const options = { cwd, env, timeout: INSTALL_TIMEOUT_MS, maxBuffer: 16 * 1024 * 1024 };
  return (await promisify(execFile)(command, args, options)).stdout;
}

// Packing rebuilds dist/, so it happens in a copy, away from the tests that run beside this one.
export const repository = tempDir();

beforeAll(async () => {
  const listing = await run(root, "git", "ls-files", "-z", "-co", "--exclude-standard");
  for (const file of listing.split("\0")) {
    if (file && existsSync(join(root, file))) cpSync(join(root, file), join(repository, file));
  }
  const settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"];
  await run(repository, "git", "init");
  await run(repository, "git", "add", ".");
  await run(repository, "git", ...settings.flatMap((s) => ["-c", s]), "commit", "-nm", "Copy");
  symlinkSync(join(root, "node_modules"), join(repository, "node_modules"));
});

/** Evaluates one short-form task in an empty folder, and returns the run's summary. */
export async function evaluateWith(command: string): Promise<unknown> {
  const cwd = writeTree(tempDir(), {
    "tasks/greet/task.yaml": [
      "name: greet",
      "description: Write hello into /tmp/greeting.",
      `image: ${BASE_IMAGE}`,
      "solution: echo hello > /tmp/greeting",
      "run_tests: cat /tmp/greeting",
      "expected_output: hello",
    ].join("\n"),
  });
  const overrides = ["dataset=tasks", "terminal_env.agent.agent=oracle", "n_trajs=1"];
  const output = ["output_dir=out", "experiment_name=package", "trial_name=first"];
  await run(cwd, command, "eval", "--config", "eval_default", ...overrides, ...output);
  return JSON.parse(readFileSync(join(cwd, "out/package/first/summary.json"), "utf8"));
}

export const ONE_PASS = { total_trajs: 1, pass_count: 1, error_count: 0 };
