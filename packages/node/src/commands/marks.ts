import { randomBytes } from "node:crypto";
import type { OutputListener } from "@slotpool/protocol";

const MAX_NOTE_BYTES = 64;
const NEWLINE = 10;
const NOTHING: Buffer = Buffer.alloc(0);

/** Starts with a byte that text hardly ever ends in, so that output is not held back for it. */
export function newMark(): string {
  return `\x1e${randomBytes(12).toString("hex")}`;
}

export interface MarkListener {
  onBytes(bytes: Buffer): void;
  /** The words between a mark and the end of its line. */
  onNote(words: string[]): void;
}

/** Picks marked lines out of a stream of any bytes, however it is cut into chunks. */
export class MarkReader {
  readonly #mark: Buffer;
  readonly #listener: MarkListener;
  #held = NOTHING;

  constructor(mark: string, listener: MarkListener) {
    this.#mark = Buffer.from(mark);
    this.#listener = listener;
  }

  push(chunk: Buffer): void {
    let rest = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    for (let at = rest.indexOf(this.#mark); at !== -1; at = rest.indexOf(this.#mark)) {
      this.#emit(rest.subarray(0, at));
      rest = rest.subarray(at);
      const note = rest.subarray(this.#mark.length, this.#mark.length + MAX_NOTE_BYTES);
      const length = note.indexOf(NEWLINE);
      if (length === -1 && note.length < MAX_NOTE_BYTES) {
        this.#held = rest;
        return;
      }
      // A mark that no short line follows is dropped.
      rest = rest.subarray(this.#mark.length + length + 1);
      if (length !== -1)
        this.#listener.onNote(note.toString("latin1", 0, length).trim().split(" "));
    }
    const safe = rest.length - this.#partialMarkBytes(rest);
    this.#held = rest.subarray(safe);
    this.#emit(rest.subarray(0, safe));
  }

  /** Gives up waiting for the rest of what looked like a mark. */
  flush(): void {
    if (this.#held.length < this.#mark.length) this.#emit(this.#held);
    this.#held = NOTHING;
  }

  #partialMarkBytes(bytes: Buffer): number {
    const end = bytes.subarray(-this.#mark.length);
    const at = end.lastIndexOf(this.#mark.readUInt8(0));
    const length = at === -1 ? 0 : end.length - at;
    return end.subarray(end.length - length).equals(this.#mark.subarray(0, length)) ? length : 0;
  }

  #emit(bytes: Buffer): void {
    if (bytes.length > 0) this.#listener.onBytes(bytes);
  }
}

/** Passes output on, and calls `onEnd` once both streams have had the mark: they travel apart. */
export function untilMarked(
  mark: string,
  onBytes: OutputListener,
  onEnd: () => void,
): OutputListener {
  const open = new Set(["stdout", "stderr"]);
  const readerOf = (stream: "stdout" | "stderr"): MarkReader =>
    new MarkReader(mark, {
      onBytes: (bytes) => onBytes(stream, bytes),
      onNote: () => open.delete(stream) && open.size === 0 && onEnd(),
    });
  const readers = { stdout: readerOf("stdout"), stderr: readerOf("stderr") };
  return (stream, bytes) => readers[stream].push(bytes);
}

/** A pid that a sandbox reported, if it is one that may be killed. */
export function parsePid(word: string | undefined): number | undefined {
  return /^\d{1,8}$/.test(word ?? "") && Number(word) > 1 ? Number(word) : undefined;
}
