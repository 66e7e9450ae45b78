const KEEP_MS = 120_000;
const MAX_BYTES = 128 * 1024 * 1024;
/** Roughly what an entry costs with no output, so that their number is bounded too. */
const ENTRY_BYTES = 4096;

interface Entry {
  bytes: number;
  timer: NodeJS.Timeout;
  drop(): void;
}

/** Bounds, for the whole node, the finished work kept for callers whose reply was lost. */
export class Retention {
  /** Oldest first. */
  readonly #entries = new Set<Entry>();
  #bytes = 0;

  constructor(private readonly maxBytes = MAX_BYTES) {}

  /** Calls `drop` when the time is up, or when newer work needs the room. */
  keep(bytes: number, drop: () => void): void {
    const timer = setTimeout(() => this.#drop(entry), KEEP_MS).unref();
    const entry = { bytes: bytes + ENTRY_BYTES, timer, drop };
    this.#entries.add(entry);
    this.#bytes += entry.bytes;
    for (const oldest of this.#entries) {
      if (this.#bytes <= this.maxBytes) break;
      this.#drop(oldest);
    }
  }

  #drop(entry: Entry): void {
    clearTimeout(entry.timer);
    this.#entries.delete(entry);
    this.#bytes -= entry.bytes;
    entry.drop();
  }
}
