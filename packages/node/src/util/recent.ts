/** A map that forgets entries past an age, and its oldest past a count. */
export class Recent<T> {
  readonly #entries = new Map<string, { value: T; expiresAtMs: number }>();
  readonly #maxEntries: number;
  readonly #maxAgeMs: number;

  constructor(maxEntries: number, maxAgeMs: number) {
    this.#maxEntries = maxEntries;
    this.#maxAgeMs = maxAgeMs;
  }

  get(key: string): T | undefined {
    const entry = this.#entries.get(key);
    return entry && entry.expiresAtMs > Date.now() ? entry.value : undefined;
  }

  delete(key: string): void {
    this.#entries.delete(key);
  }

  set(key: string, value: T): void {
    const nowMs = Date.now();
    this.#entries.delete(key);
    this.#entries.set(key, { value, expiresAtMs: nowMs + this.#maxAgeMs });
    for (const [oldest, { expiresAtMs }] of this.#entries) {
      if (this.#entries.size <= this.#maxEntries && expiresAtMs > nowMs) break;
      this.#entries.delete(oldest);
    }
  }
}
