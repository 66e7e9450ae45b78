export const BATCH_BYTES = 1024 * 1024;
const LINGER_MS = 5;
/** Most transfers are small, so the first block is. */
const MIN_BLOCK_BYTES = 64 * 1024;

/** Memory that is filled little by little, and passed on in large pieces with no further copy. */
export class Batches {
  #block = Buffer.allocUnsafe(MIN_BLOCK_BYTES);
  #passedOn = 0;
  #filled = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly onBatch: (batch: Buffer) => void) {}

  /** Where the next bytes go, until `add` is called. Never empty. */
  room(): Buffer {
    if (this.#filled === this.#block.length) {
      this.flush();
      this.#block = Buffer.allocUnsafe(Math.min(2 * this.#block.length, BATCH_BYTES));
      this.#passedOn = this.#filled = 0;
    }
    return this.#block.subarray(this.#filled);
  }

  /** Takes so many bytes from the start of the room. */
  add(bytes: number): void {
    this.#filled += bytes;
    if (this.#filled - this.#passedOn >= BATCH_BYTES) this.flush();
    else this.#timer ??= setTimeout(() => this.flush(), LINGER_MS);
  }

  flush(): void {
    const batch = this.#block.subarray(this.#passedOn, this.#filled);
    this.discard();
    if (batch.length > 0) this.onBatch(batch);
  }

  /** Drops what has not been passed on. */
  discard(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#passedOn = this.#filled;
  }
}
