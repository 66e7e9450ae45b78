import type { Output } from "@slotpool/protocol";
import { ByteTail } from "../util/byte-tail.ts";

/** Keeps the first and the last half of `maxBytes` of one stream. */
export class OutputKeeper {
  readonly #headBytes: number;
  readonly #head: ByteTail;
  readonly #tail: ByteTail;
  readonly #onKept: (bytes: Buffer) => void;

  /** `onKept` hears the head as it comes, and the tail at the finish. */
  constructor(maxBytes: number, onKept: (bytes: Buffer) => void) {
    this.#headBytes = Math.ceil(maxBytes / 2);
    this.#head = new ByteTail(this.#headBytes);
    this.#tail = new ByteTail(maxBytes - this.#headBytes);
    this.#onKept = onKept;
  }

  push(bytes: Buffer): void {
    const head = bytes.subarray(0, this.#headBytes - this.#head.total);
    this.#tail.push(bytes.subarray(head.length));
    if (head.length === 0) return;
    this.#head.push(head);
    this.#onKept(head);
  }

  finish(): Output {
    const tail = this.#tail.last();
    if (tail.length > 0) this.#onKept(tail);
    return { head: this.#head.last(), droppedBytes: this.#tail.total - tail.length, tail };
  }
}
