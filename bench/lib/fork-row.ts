import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { profilingFlags, programPath } from "./processes.ts";
import type { Row } from "./row.ts";
import type { RowResult, RunOptions } from "./run-row.ts";

export type RowOrder = RunOptions & { id: string };

/**
 * Runs a row in a process of its own, so that neither its crash, nor what it leaves running, nor
 * its heap and compiled code reach the next row.
 */
export async function forkRow(
  { id, title }: Row,
  options: RunOptions,
  signal: AbortSignal,
): Promise<RowResult> {
  const startMs = performance.now();
  const order: RowOrder = { id, ...options };
  const child = fork(programPath("row"), [JSON.stringify(order)], {
    execArgv: profilingFlags(options.profileFolder && join(options.profileFolder, id), "client"),
    serialization: "advanced",
  });
  signal.addEventListener("abort", () => child.kill("SIGINT"), { once: true });
  let result: RowResult | undefined;
  child.on("message", (message) => {
    result = message as RowResult;
  });
  const [code, killer] = await once(child, "close");
  const seconds = Math.round((performance.now() - startMs) / 1000);
  return result ?? { id, title, seconds, error: `Its process exited (${code ?? killer}).` };
}
