/** The last `limit` bytes of a stream, in at most twice that much memory. */
export class ByteTail {
  readonly #limit: number;
  #buffer = Buffer.alloc(0);
  #used = 0;
  /** How many bytes were ever pushed. */
  total = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  push(bytes: Buffer): void {
    this.total += bytes.length;
    const fresh = bytes.subarray(Math.max(0, bytes.length - this.#limit));
    if (this.#used + fresh.length > this.#buffer.length) this.#makeRoom(fresh.length);
    this.#used += fresh.copy(this.#buffer, this.#used);
  }

  /** A copy of the last `count` bytes, or of as many as are kept. */
  last(count = this.#limit): Buffer {
    const length = Math.min(count, this.#limit, this.#used);
    return Buffer.from(this.#buffer.subarray(this.#used - length, this.#used));
  }

  #makeRoom(needed: number): void {
    const kept = Math.min(this.#used, this.#limit - needed);
    const size = 2 * (kept + needed);
    const target = size > this.#buffer.length ? Buffer.allocUnsafe(size) : this.#buffer;
    this.#used = this.#buffer.copy(target, 0, this.#used - kept, this.#used);
    this.#buffer = target;
  }
}
