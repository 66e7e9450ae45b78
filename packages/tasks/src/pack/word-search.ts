/** Looks for an ASCII word in a stream, whose chunks may part it. */
export class WordSearch {
  isFound = false;
  #tail = "";

  constructor(private readonly word: string) {}

  feed(chunk: Uint8Array): void {
    if (this.isFound) return;
    const text = this.#tail + Buffer.from(chunk).toString("latin1");
    this.isFound = text.includes(this.word);
    this.#tail = text.slice(-this.word.length);
  }
}
