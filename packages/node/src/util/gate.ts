import { abortable, deferred } from "./waits.ts";

/** Lets a bounded number in at once, first come first served. */
export class Gate {
  #room: number;
  readonly #line = new Set<() => void>();

  constructor(width: number) {
    this.#room = width;
  }

  get hasRoom(): boolean {
    return this.#room > 0;
  }

  /** Waits for a turn, which lasts until the result is disposed of. */
  async enter(signal?: AbortSignal): Promise<Disposable> {
    signal?.throwIfAborted();
    if (this.#room > 0) this.#room -= 1;
    else await this.#waitInLine(signal);
    return { [Symbol.dispose]: () => this.#leave() };
  }

  async #waitInLine(signal: AbortSignal | undefined): Promise<void> {
    const turn = deferred();
    this.#line.add(turn.resolve);
    try {
      await abortable(turn.promise, signal);
    } catch (error) {
      // The turn may have been handed over in the same tick as the abort.
      if (!this.#line.delete(turn.resolve)) this.#leave();
      throw error;
    }
  }

  #leave(): void {
    const [next] = this.#line;
    if (next === undefined) {
      this.#room += 1;
      return;
    }
    this.#line.delete(next);
    next();
  }
}
