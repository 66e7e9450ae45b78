import type { RolloutResult, Stage } from "@slotpool/protocol";

type Timed = Pick<RolloutResult, "timings">;

/** The stage that an attempt is in, and the time that it has spent in each. */
export class Stages {
  current: Stage = "setup";
  #hasBegun = false;

  constructor(
    private readonly total: Timed,
    private readonly onStage: ((stage: Stage) => void) | undefined,
  ) {}

  /** The time counts for `step` too. */
  async spend<T>(stage: Stage, work: () => Promise<T>, step?: Timed): Promise<T> {
    if (!this.#hasBegun || stage !== this.current) this.onStage?.(stage);
    [this.current, this.#hasBegun] = [stage, true];
    const startMs = Date.now();
    try {
      return await work();
    } finally {
      const tookMs = Date.now() - startMs;
      for (const { timings } of step ? [this.total, step] : [this.total]) {
        const before = timings[stage] ?? { startMs, endMs: startMs };
        timings[stage] = { ...before, endMs: before.endMs + tookMs };
      }
    }
  }
}
