import {
  type ExecResult,
  endedFromInside,
  hasCause,
  messageOf,
  outputText,
  type Sandbox,
  type Variables,
} from "@slotpool/protocol";
import { HttpError, SETA_LIFE_MS } from "@slotpool/service";

const MAX_OUTPUT_BYTES = 4 * 1024 * 1024;
const MAX_RUNNING = 1024;

export interface ExecReply {
  stdout: string;
  stderr: string | null;
  return_code: number;
}

interface ExecFields {
  command: string;
  cwd: string | undefined;
  env: Variables | undefined;
  timeout_sec: number | undefined;
}

const running = new WeakMap<Sandbox, number>();

/** SETA's reply for a command that gave no exit code. */
export const unfinished = (why: string): ExecReply => ({
  stdout: "",
  stderr: why,
  return_code: -1,
});

/** Throws a 500 for a failure of the pool, so that it cannot be taken for the command's. */
export async function exec(sandbox: Sandbox, fields: ExecFields): Promise<ExecReply> {
  const { command, cwd, env, timeout_sec: seconds = 0 } = fields;
  const timeoutMs = seconds > 0 ? Math.min(Math.ceil(seconds * 1000), SETA_LIFE_MS) : SETA_LIFE_MS;
  const others = running.get(sandbox) ?? 0;
  if (others >= MAX_RUNNING) return unfinished(`${MAX_RUNNING} commands are already running.`);
  running.set(sandbox, others + 1);
  try {
    const output = { mergeStderr: true, maxOutputBytes: MAX_OUTPUT_BYTES };
    const { result } = sandbox.exec({ command, cwd, env, timeoutMs, ...output });
    return replyOf(await result, timeoutMs);
  } catch (error) {
    if (hasCause(error, "sandbox_unusable", "invalid_request")) return unfinished(error.message);
    if (!hasCause(error, "sandbox_ended")) throw new HttpError(500, messageOf(error));
    const end = await sandbox.ended;
    if (endedFromInside(end)) return unfinished(end.message);
    throw new HttpError(500, end.message);
  } finally {
    running.set(sandbox, (running.get(sandbox) ?? 1) - 1);
  }
}

function replyOf({ outcome, exitCode, stdout }: ExecResult, timeoutMs: number): ExecReply {
  if (exitCode !== null) return { stdout: outputText(stdout), stderr: null, return_code: exitCode };
  return unfinished(
    outcome === "timed_out"
      ? `Command timed out after ${timeoutMs / 1000} s, and was killed.`
      : "Something in the sandbox broke the shell that ran the command.",
  );
}
