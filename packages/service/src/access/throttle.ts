import { setTimeout as sleep } from "node:timers/promises";

/**
 * Lets any number of callers ask for `work`, and runs it one at a time, at least `gapMs` apart.
 * Each caller gets a run that began after it asked.
 */
export function throttled(work: () => Promise<void>, gapMs: number): () => Promise<void> {
  let rested: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  return () => {
    if (next) return next;
    next = rested.then(() => {
      next = undefined;
      return work();
    });
    const run = next;
    rested = run.catch(() => {}).then(() => sleep(gapMs));
    return run;
  };
}
