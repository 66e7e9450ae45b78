import { Readable } from "node:stream";

/** A request's bytes. It tells a failure to read them from a failure to send them. */
export class Upload {
  readonly body: Readable;
  failure: { error: unknown } | undefined;

  constructor(private readonly source: Readable) {
    // An error that comes while we connect is thrown by the first read.
    source.on("error", () => {});
    this.body = Readable.from(this.#read(), { objectMode: false }).on("error", () => {});
  }

  async *#read(): AsyncGenerator<Uint8Array> {
    try {
      yield* this.source;
    } catch (error) {
      // When the connection fails, undici destroys the body, which throws that error in here.
      if (!this.body.destroyed) this.failure = { error };
      throw error;
    }
  }

  close(): void {
    this.body.destroy();
    this.source.destroy();
  }
}
