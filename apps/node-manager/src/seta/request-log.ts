import { appendFileSync, existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { messageOf, SlotpoolError } from "@slotpool/protocol";

const HEADER = "slotpool request ids, version 1";

/**
 * The keys of the commands that were begun, one to a line, for the next node manager. Writes are
 * synchronous, so that none overtakes another, and need no fsync: sandboxes die with their host.
 */
export class RequestLog {
  constructor(private readonly file: string) {}

  read(): string[] {
    const text = existsSync(this.file) ? readFileSync(this.file, "utf8") : "";
    return text.split("\n").slice(1).filter(Boolean);
  }

  add(key: string): void {
    // The break comes first, so that a line which a full disk cut short spoils no other.
    this.#write(() => appendFileSync(this.file, `\n${key}`));
  }

  replace(keys: string[]): void {
    this.#write(() => {
      writeFileSync(`${this.file}.new`, [HEADER, ...keys].join("\n"));
      renameSync(`${this.file}.new`, this.file);
    });
  }

  #write(change: () => void): void {
    try {
      change();
    } catch (error) {
      throw new SlotpoolError(
        "store_failed",
        `The node cannot write to ${this.file}: ${messageOf(error)}. Check its permissions and free space.`,
      );
    }
  }
}
