import { hasCause } from "@slotpool/protocol";
import { Recent } from "../util/recent.ts";
import { pause } from "../util/waits.ts";

const TRIES = 5;
const MAX_DOUBLINGS = 4;
const HOLDS = { maxEntries: 256, maxAgeMs: 600_000 };
const LIMITED = /toomanyrequests|too many requests|\b429\b/i;

/** Backs off from a registry that answers 429, for all of the node's pulls from it together. */
export class RateLimits {
  /** How many such answers have come. */
  count = 0;
  readonly #holds = new Recent<{ streak: number; untilMs: number }>(
    HOLDS.maxEntries,
    HOLDS.maxAgeMs,
  );

  constructor(private readonly backoffMs: number) {}

  /** `registry` names those who back off together. Work ahead of need is not tried again. */
  async retrying<T>(
    registry: string,
    job: { signal: AbortSignal; isAhead: boolean },
    attempt: () => Promise<T>,
  ): Promise<T> {
    for (let tries = 1; ; tries++) {
      const before = this.#holds.get(registry);
      const waitMs = (before?.untilMs ?? 0) - performance.now();
      // Spread out, so that the first to try again warns the rest.
      if (waitMs > 0) await pause(waitMs * (1 + Math.random() / 2), job.signal);
      job.signal.throwIfAborted();
      const hold = this.#holds.get(registry);
      if (hold && hold !== before && tries < TRIES) continue;
      try {
        const result = await attempt();
        this.#holds.delete(registry);
        return result;
      } catch (error) {
        if (!hasCause(error, "image_pull_failed") || !LIMITED.test(error.message)) throw error;
        this.count += 1;
        // Tries that were refused together count as one.
        if (this.#holds.get(registry) === hold) this.#hold(registry, hold?.streak ?? 0);
        if (tries >= TRIES || job.isAhead) throw error;
      }
    }
  }

  #hold(registry: string, streak: number): void {
    const holdMs = this.backoffMs * 2 ** Math.min(streak, MAX_DOUBLINGS);
    this.#holds.set(registry, { streak: streak + 1, untilMs: performance.now() + holdMs });
  }
}
