import type { Readable } from "node:stream";

/** Handling a chunk costs about as much as this many bytes, however short it is. */
const MIN_CHUNK_BYTES = 2048;

/** Holds streams, taken together, to a rate. Their writers then block, as on a slow terminal. */
export class Throttle {
  /** When what has been read so far will have been paid for. */
  #paidAtMs = 0;

  constructor(
    private readonly bytesPerSecond: number,
    /** So much may come at once after a quiet spell. */
    private readonly burstMs = 1000,
  ) {}

  limit(stream: Readable): void {
    stream.on("data", ({ length }: Buffer) => {
      const nowMs = performance.now();
      const costMs = (1000 * Math.max(length, MIN_CHUNK_BYTES)) / this.bytesPerSecond;
      this.#paidAtMs = Math.max(this.#paidAtMs, nowMs - this.burstMs) + costMs;
      if (this.#paidAtMs <= nowMs) return;
      stream.pause();
      setTimeout(() => stream.resume(), this.#paidAtMs - nowMs);
    });
  }
}
