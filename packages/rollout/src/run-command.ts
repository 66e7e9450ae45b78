import type { ExecRequest, ExecResult, Sandbox } from "@slotpool/protocol";

/** Runs a command of ours to its end. An abort throws at once; the sandbox's end then stops it. */
export function runCommand(
  sandbox: Sandbox,
  request: ExecRequest,
  signal: AbortSignal,
): Promise<ExecResult> {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener("abort", abort, { once: true });
    sandbox
      .exec(request)
      .result.then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}
