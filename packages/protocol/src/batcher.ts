import { Duplex, pipeline, type Readable } from "node:stream";
import { BATCH_BYTES, Batches } from "./batches.ts";

/**
 * A `PassThrough` that joins small chunks into large ones. Sockets give 64 KiB at most, and the
 * streams of a transfer spend more on each chunk than on its bytes. It holds about three batches.
 */
class Batcher extends Duplex {
  readonly #batches = new Batches((batch) => {
    if (!this.push(batch)) this.#isReaderBehind = true;
  });
  #isReaderBehind = false;
  #resume: (() => void) | undefined;

  constructor() {
    super({ highWaterMark: BATCH_BYTES });
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    for (let offset = 0; offset < chunk.length; ) {
      const copied = chunk.copy(this.#batches.room(), 0, offset);
      this.#batches.add(copied);
      offset += copied;
    }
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
    this.#batches.flush();
    this.push(null);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#batches.discard();
    done(error);
  }
}

/** The source's bytes in large chunks. Whatever ends one of the two streams ends the other. */
export function batched(source: Readable): Readable {
  return pipeline(source, new Batcher(), () => {});
}
