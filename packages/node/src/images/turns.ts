import { Gate } from "../util/gate.ts";
import { abortable, deferred, Scope } from "../util/waits.ts";
import type { Job } from "./job.ts";

const WIDTH = 4;

export type Lane = "build" | "pull" | "fetch";

/**
 * Paces the node's work on images. Work ahead of need has one turn of its own, so that it never
 * takes one of real demand's, and begins only while there is no such demand.
 */
export class Turns {
  readonly #gates = { build: new Gate(WIDTH), pull: new Gate(WIDTH), fetch: new Gate(WIDTH) };
  readonly #ahead = new Gate(1);
  #demand = 0;
  #lull = deferred();

  async enter(lane: Lane, job: Job): Promise<Disposable> {
    const early = job.isAhead ? await this.#enterAhead(job) : undefined;
    if (early) return early;
    this.#demand += 1;
    const turn = await this.#gates[lane].enter(job.signal).catch((error: unknown) => {
      this.#lessDemand();
      throw error;
    });
    const leave = (): void => {
      turn[Symbol.dispose]();
      this.#lessDemand();
    };
    return { [Symbol.dispose]: leave };
  }

  /** Undefined if somebody comes to wait for the image first. */
  async #enterAhead(job: Job): Promise<Disposable | undefined> {
    using scope = new Scope(job.signal, job.needed);
    let turn: Disposable | undefined;
    try {
      turn = await this.#ahead.enter(scope.signal);
      while (this.#demand > 0) await abortable(this.#lull.promise, scope.signal);
      return turn;
    } catch {
      turn?.[Symbol.dispose]();
      job.signal.throwIfAborted();
      return undefined;
    }
  }

  #lessDemand(): void {
    this.#demand -= 1;
    if (this.#demand > 0) return;
    this.#lull.resolve();
    this.#lull = deferred();
  }
}
