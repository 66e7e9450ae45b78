import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { afterAll } from "vitest";
import { inheritedVariables } from "./variables.ts";

const CLI = fileURLToPath(new URL("../../dist/cli.js", import.meta.url));

// Not a URL, so the real Hub is never asked for the default dataset.
const NO_HUB = { HF_ENDPOINT: "none" };

type Options = { cwd?: string; env?: Record<string, string | undefined> };

const running = new Set<ReturnType<typeof spawnSlotpool>>();

afterAll(async () => {
  await Promise.all(
    [...running].map(({ child, done }) => {
      child.kill("SIGCONT");
      // Not SIGTERM, which would wait for whatever a failed test left running.
      child.kill("SIGINT");
      return done;
    }),
  );
});

/** Starts the built command. One that outlives its test file is stopped. */
export function spawnSlotpool(args: string[], { cwd, env }: Options = {}) {
  const child = spawn(process.execPath, [CLI, ...args], {
    cwd,
    env: { ...inheritedVariables(), ...NO_HUB, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const text = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (chunk) => {
      text[name] += chunk;
    });
  }
  const done = once(child, "close").then(([code]) => {
    running.delete(handle);
    return { code: code as number | null, ...text };
  });
  const handle = { child, done, output: () => text.stdout + text.stderr };
  running.add(handle);
  return handle;
}

export function slotpool(args: string[], options?: Options) {
  return spawnSlotpool(args, options).done;
}
