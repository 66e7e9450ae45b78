import { KEEP_ALIVE_MS } from "@slotpool/protocol";

const OVERDUE_MS = 1.5 * KEEP_ALIVE_MS;

/** Adds up the time for which a node was out of reach, each absence from its last sign of life. */
export class Absence {
  #pastMs = 0;
  #heardAtMs = performance.now();
  #isBroken = false;
  #isOver = false;

  totalMs(): number {
    const silentMs = performance.now() - this.#heardAtMs;
    const isAway = !this.#isOver && (this.#isBroken || silentMs > OVERDUE_MS);
    return this.#pastMs + (isAway ? silentMs : 0);
  }

  heard(): void {
    this.#pastMs = this.totalMs();
    this.#heardAtMs = performance.now();
    this.#isBroken = false;
  }

  broken(): void {
    this.#isBroken = true;
  }

  stop(): void {
    this.heard();
    this.#isOver = true;
  }
}
