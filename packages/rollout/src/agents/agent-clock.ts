import { setMaxListeners } from "node:events";
import { MAX_TIMER_MS } from "../model/exchange.ts";

/** An agent's time limit, which starts when this is made. */
export class AgentClock {
  private deadlineMs: number;
  private rang = false;

  constructor(limitMs: number) {
    this.deadlineMs = performance.now() + limitMs;
  }

  get expired(): boolean {
    return this.rang || performance.now() >= this.deadlineMs;
  }

  /** Gives back time that the agent lost through no fault of its own. */
  refund(ms: number): void {
    this.deadlineMs += ms;
  }

  /**
   * Does work that has to stop at the limit, or when `outer` aborts. Running out of time is not
   * thrown: ask `expired`.
   */
  async within(outer: AbortSignal, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    outer.throwIfAborted();
    const stop = new AbortController();
    const abort = (): void => stop.abort();
    const timer = setTimeout(
      () => {
        this.rang = true;
        abort();
      },
      Math.min(Math.max(0, this.deadlineMs - performance.now()), MAX_TIMER_MS),
    );
    outer.addEventListener("abort", abort);
    // Each call that runs at the same time listens, and a turn may have any number.
    setMaxListeners(0, stop.signal);
    try {
      await work(stop.signal);
    } catch (error) {
      outer.throwIfAborted();
      if (!this.rang) throw error;
    } finally {
      clearTimeout(timer);
      outer.removeEventListener("abort", abort);
      // If one call failed, those beside it stop too.
      abort();
    }
  }
}
