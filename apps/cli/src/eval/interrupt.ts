import { setMaxListeners } from "node:events";
import { SlotpoolError } from "@slotpool/protocol";

export const INTERRUPTED_EXIT_CODE = 130;

const SIGNALS = ["SIGINT", "SIGTERM"] as const;
/** A wrapper such as npx passes on the Ctrl-C that the terminal has sent us already. */
const ECHO_MS = 300;

/** Runs `work` with a signal that the first Ctrl-C or SIGTERM aborts. A second one exits. */
export async function interruptibly<T>(
  say: (message: string) => void,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  let firstAtMs: number | undefined;
  const onSignal = (): void => {
    if (firstAtMs === undefined) {
      firstAtMs = performance.now();
      say("Stopping and cleaning up. Press Ctrl-C again to exit at once.");
      controller.abort(new SlotpoolError("cancelled", "The eval was interrupted."));
    } else if (performance.now() - firstAtMs > ECHO_MS) {
      process.exit(INTERRUPTED_EXIT_CODE);
    }
  };
  for (const name of SIGNALS) process.on(name, onSignal);
  try {
    return await work(controller.signal);
  } finally {
    for (const name of SIGNALS) process.off(name, onSignal);
  }
}
