import { SlotpoolError } from "@slotpool/protocol";

export const DEFAULT_REQUESTS_PER_SECOND = 20_000;
const BURST_SECONDS = 2;
const MAX_BUCKETS = 20_000;

/** A token bucket for each caller. A limit of 0 is none. */
export class RateLimit {
  readonly #buckets = new Map<string, { tokens: number; atMs: number }>();

  constructor(private readonly perSecond = DEFAULT_REQUESTS_PER_SECOND) {}

  /** Counts one request, or throws `busy`. */
  spend(who: string, nowMs = performance.now()): void {
    const { perSecond } = this;
    if (perSecond === 0) return;
    const burst = perSecond * BURST_SECONDS;
    let bucket = this.#buckets.get(who);
    if (!bucket) {
      if (this.#buckets.size >= MAX_BUCKETS) this.#buckets.clear();
      bucket = { tokens: burst, atMs: nowMs };
      this.#buckets.set(who, bucket);
    }
    bucket.tokens = Math.min(burst, bucket.tokens + ((nowMs - bucket.atMs) * perSecond) / 1000);
    bucket.atMs = nowMs;
    if (bucket.tokens < 1) {
      throw new SlotpoolError(
        "busy",
        `The ${who} is over the limit of ${perSecond} requests a second (--rate-limit). Slow down.`,
      );
    }
    bucket.tokens -= 1;
  }
}
