import { setMaxListeners } from "node:events";

export type Signals = readonly (AbortSignal | undefined)[];

/**
 * A controller that also aborts when any of `signals` does, until it is disposed of. On Node 20,
 * `AbortSignal.any` would leak into the long-lived ones.
 */
export function follow(signals: Signals): AbortController & Disposable {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const abort = (): void => controller.abort(signals.find((signal) => signal?.aborted)?.reason);
  for (const signal of signals) {
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
  }
  return Object.assign(controller, {
    [Symbol.dispose](): void {
      for (const signal of signals) signal?.removeEventListener("abort", abort);
    },
  });
}
