import { setTimeout as sleep } from "node:timers/promises";

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 2000;

/** Paces the tries of one call. The patience counts from the first failure. */
export class Backoff {
  #giveUpAtMs: number | undefined;
  #backoffMs = FIRST_BACKOFF_MS;

  constructor(private readonly patienceMs: number) {}

  /** Waits for the next try, or returns false at once if the patience would run out first. */
  async wait(signal: AbortSignal | undefined, atLeastMs = 0): Promise<boolean> {
    this.#giveUpAtMs ??= performance.now() + this.patienceMs;
    const waitMs = Math.max(atLeastMs, this.#backoffMs * (0.5 + Math.random() / 2));
    if (performance.now() + waitMs > this.#giveUpAtMs) return false;
    this.#backoffMs = Math.min(this.#backoffMs * 2, MAX_BACKOFF_MS);
    await sleep(waitMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
    return true;
  }

  /** The peer has answered, so its next failure is a first one. */
  reset(): void {
    this.#giveUpAtMs = undefined;
    this.#backoffMs = FIRST_BACKOFF_MS;
  }
}
