import { posix } from "node:path";
import type { Readable } from "node:stream";
import {
  MAX_COMMAND_TIMEOUT_MS,
  outputText,
  SlotpoolError,
  shellQuote,
  type TerminationReason,
} from "@slotpool/protocol";
import { withoutBash } from "../run-command.ts";
import { plainText, withNote } from "../tools/plain-text.ts";
import { unlessAborted } from "../tools/waiting.ts";
import type { AgentContext } from "./context.ts";
import { typeSolution } from "./oracle-keystrokes.ts";
import { placeSolution, SOLUTION_FOLDER } from "./place-solution.ts";
import type { CallRecord, Transcript } from "./transcript.ts";

const MAX_OUTPUT_BYTES = 256 * 1024;

/** Runs the task's reference solution. However that exits, the verifier judges what it did. */
export async function runOracle(
  context: AgentContext,
  transcript: Transcript,
): Promise<TerminationReason> {
  const { task, sandbox, blobs, timeLimitMs, signal } = context;
  const { solution } = task;
  if (solution === null) {
    throw new SlotpoolError(
      "invalid_task",
      `The task ${task.name} has no solution for the oracle agent to run. ` +
        "Add one, or leave the task out.",
    );
  }
  if ("keystrokes" in solution) return typeSolution(solution.keystrokes, context, transcript);
  const files = (): Promise<Readable> => blobs.open(solution.files, signal);
  const entry = posix.join(SOLUTION_FOLDER, solution.entry);
  await placeSolution(sandbox, { files, entry, user: task.agentUser }, signal);
  signal.throwIfAborted();

  // Given a script with no `#!` line, the shell that starts it (bash, if there is one) reads it.
  const command = shellQuote(entry);
  const call: CallRecord = { id: "solution", name: "shell_exec", arguments: { command } };
  transcript.add({ source: "agent", message: "Running the reference solution.", calls: [call] });
  transcript.counts.toolCalls++;

  const running = sandbox.exec({
    command: `if command -v bash >/dev/null; then ${command}; else ${withoutBash(command)}; fi`,
    env: { DEBIAN_FRONTEND: "noninteractive", ...solution.env },
    user: task.agentUser,
    mergeStderr: true,
    maxOutputBytes: MAX_OUTPUT_BYTES,
    timeoutMs: Math.min(Math.ceil(timeLimitMs), MAX_COMMAND_TIMEOUT_MS),
  });
  const { outcome, exitCode, stdout } = await unlessAborted(running.result, signal);
  const ending = outcome === "exited" ? `exit code ${exitCode}` : outcome.replace("_", " ");
  call.result = withNote(plainText(outputText(stdout)), `[${ending}]`);
  return outcome === "timed_out" ? "step_timeout" : "task_finished";
}
