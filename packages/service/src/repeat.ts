import { setTimeout as sleep } from "node:timers/promises";

/** Does a round now, and another `pauseMs` after each, until `signal` aborts. A failed one is let go. */
export function repeat(round: () => Promise<unknown>, pauseMs: number, signal: AbortSignal): void {
  void (async () => {
    do await round().catch(() => {});
    while (await sleep(pauseMs, true, { signal }).catch(() => false));
  })();
}
