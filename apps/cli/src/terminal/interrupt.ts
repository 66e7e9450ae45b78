import { setMaxListeners } from "node:events";
import { SlotpoolError } from "@slotpool/protocol";

export const INTERRUPTED_EXIT_CODE = 130;

/** A wrapper such as npx passes on a signal that our process group has been sent already. */
const ECHO_MS = 300;

/** Hears each of these signals but for its echo, until the returned function is called. */
export function onSignals(
  names: readonly NodeJS.Signals[],
  hear: (name: NodeJS.Signals) => void,
): () => void {
  let last: { name: NodeJS.Signals; atMs: number } | undefined;
  const listener = (name: NodeJS.Signals): void => {
    const atMs = performance.now();
    if (name === last?.name && atMs - last.atMs <= ECHO_MS) return;
    last = { name, atMs };
    hear(name);
  };
  for (const name of names) process.on(name, listener);
  return () => {
    for (const name of names) process.off(name, listener);
  };
}

/**
 * Runs `work`, which gives an exit code, with a signal that the first Ctrl-C or SIGTERM aborts. A
 * second one exits.
 */
export async function interruptibly(
  work: (signal: AbortSignal) => Promise<number>,
): Promise<number> {
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  const stopHearing = onSignals(["SIGINT", "SIGTERM"], () => {
    if (signal.aborted) process.exit(INTERRUPTED_EXIT_CODE);
    controller.abort(new SlotpoolError("cancelled", "The command was interrupted."));
  });
  try {
    const code = await work(signal);
    return signal.aborted ? INTERRUPTED_EXIT_CODE : code;
  } catch (error) {
    if (signal.aborted && error === signal.reason) return INTERRUPTED_EXIT_CODE;
    throw error;
  } finally {
    stopHearing();
  }
}
