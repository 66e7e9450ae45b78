import { closeSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { join } from "node:path";
import { CSV_HEADER, csvLine } from "./csv.ts";
import { compareTaskNames, type Row } from "./run-info.ts";

/** No line is this long, since each of its texts is cut short. */
const LINE_BYTES = 2 ** 16;

/** The lines of results.csv, on disk in the order of their arrival. */
export class CsvSpool {
  /** By task and position in its group: a line's offset times `LINE_BYTES`, plus its length. */
  readonly #places = new Map<string, Map<number, number>>();
  #descriptor: number | undefined;
  #bytes = 0;

  constructor(private readonly folder: string) {}

  has(taskName: string, trajIndex: number): boolean {
    return this.#places.get(taskName)?.has(trajIndex) ?? false;
  }

  add(row: Row): void {
    const line = Buffer.from(csvLine(row));
    for (let done = 0; done < line.length; ) {
      done += writeSync(this.#open(), line, done, line.length - done, this.#bytes + done);
    }
    const places = this.#places.get(row.task_name) ?? new Map<number, number>();
    places.set(row.traj_i, this.#bytes * LINE_BYTES + line.length);
    this.#places.set(row.task_name, places);
    this.#bytes += line.length;
  }

  /** The whole file: by task, then by position in the group. A chunk holds until the next is taken. */
  *chunks(): Generator<Buffer> {
    const chunk = Buffer.alloc(2 * LINE_BYTES);
    let filled = chunk.write(CSV_HEADER);
    for (const [, places] of [...this.#places].sort(([a], [b]) => compareTaskNames(a, b))) {
      for (const [, place] of [...places].sort(([a], [b]) => a - b)) {
        const offset = Math.floor(place / LINE_BYTES);
        filled += readSync(this.#open(), chunk, filled, place % LINE_BYTES, offset);
        if (filled < LINE_BYTES) continue;
        yield chunk.subarray(0, filled);
        filled = 0;
      }
    }
    yield chunk.subarray(0, filled);
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  /** The file has no name, so a crash leaves nothing behind. */
  #open(): number {
    if (this.#descriptor !== undefined) return this.#descriptor;
    const path = join(this.folder, `.results-${process.pid}.spool`);
    this.#descriptor = openSync(path, "w+");
    unlinkSync(path);
    return this.#descriptor;
  }
}
