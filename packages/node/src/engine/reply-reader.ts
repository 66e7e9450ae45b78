const NEWLINE = 0x0a;
const MAX_LINE_BYTES = 64 * 1024;

/** Takes an HTTP/1.1 reply apart in place. Only a 200 that marks its body's end is accepted. */
export class ReplyReader {
  #expects: "status" | "header" | "size" | "chunk-end" | "nothing" = "status";
  #line = "";
  #isChunked = false;
  #contentLength: number | undefined;
  /** Of the body or its chunk, before the next line. */
  #bytesLeft = 0;

  get hasBegun(): boolean {
    return this.#expects !== "status" && this.#expects !== "header";
  }

  get isComplete(): boolean {
    return this.#expects === "nothing" && this.#bytesLeft === 0;
  }

  /** Moves the body's bytes to the start of `bytes`, and counts them. Throws at anything else. */
  read(bytes: Buffer): number {
    let [kept, offset] = [0, 0];
    while (offset < bytes.length && !this.isComplete) {
      if (this.#bytesLeft > 0) {
        const count = Math.min(this.#bytesLeft, bytes.length - offset);
        if (kept < offset) bytes.copyWithin(kept, offset, offset + count);
        kept += count;
        offset += count;
        this.#bytesLeft -= count;
        continue;
      }
      const end = bytes.indexOf(NEWLINE, offset) + 1 || bytes.length;
      this.#line += bytes.toString("latin1", offset, end);
      offset = end;
      if (this.#line.length > MAX_LINE_BYTES) throw malformed();
      if (bytes[end - 1] !== NEWLINE) continue;
      this.#take(this.#line.trimEnd());
      this.#line = "";
    }
    return kept;
  }

  #take(line: string): void {
    if (this.#expects === "size") {
      if (!/^[\da-f]{1,12}$/i.test(line)) throw malformed();
      this.#bytesLeft = Number.parseInt(line, 16);
      this.#expects = this.#bytesLeft > 0 ? "chunk-end" : "nothing";
    } else if (this.#expects === "chunk-end") {
      if (line !== "") throw malformed();
      this.#expects = "size";
    } else if (this.#expects === "status") {
      if (!/^HTTP\/1\.1 200\b/.test(line)) throw malformed();
      this.#expects = "header";
    } else if (line !== "") {
      this.#isChunked ||= /^transfer-encoding:\s*chunked$/i.test(line);
      const length = /^content-length:\s*(\d+)$/i.exec(line)?.[1];
      if (length) this.#contentLength = Number(length);
    } else if (this.#isChunked) {
      this.#expects = "size";
    } else {
      if (this.#contentLength === undefined) throw malformed();
      this.#bytesLeft = this.#contentLength;
      this.#expects = "nothing";
    }
  }
}

function malformed(): Error {
  return new Error("the engine's reply is malformed");
}
