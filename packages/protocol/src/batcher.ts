import { Duplex, pipeline, type Readable } from "node:stream";

const BATCH_BYTES = 1024 * 1024;
const LINGER_MS = 5;

/**
 * A `PassThrough` that joins small chunks into large ones. Sockets give 64 KiB at most, and the
 * streams of a transfer spend more on each chunk than on its bytes. It holds about three batches.
 */
export class Batcher extends Duplex {
  #chunks: Buffer[] = [];
  #bytes = 0;
  #timer: NodeJS.Timeout | undefined;
  #isReaderBehind = false;
  #resume: (() => void) | undefined;

  constructor() {
    super({ highWaterMark: BATCH_BYTES });
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    if (this.#bytes >= BATCH_BYTES) this.#flush();
    else this.#timer ??= setTimeout(() => this.#flush(), LINGER_MS);
    if (this.#isReaderBehind) this.#resume = done;
    else done();
  }

  override _read(): void {
    const resume = this.#resume;
    this.#isReaderBehind = false;
    this.#resume = undefined;
    resume?.();
  }

  override _final(done: () => void): void {
    this.#flush();
    this.push(null);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#timer);
    done(error);
  }

  #flush(): void {
    const batch = Buffer.concat(this.#chunks.splice(0));
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#bytes = 0;
    if (batch.length > 0 && !this.push(batch)) this.#isReaderBehind = true;
  }
}

/** The source's bytes in large chunks. Whatever ends one of the two streams ends the other. */
export function batched(source: Readable): Readable {
  return pipeline(source, new Batcher(), () => {});
}
