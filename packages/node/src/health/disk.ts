import { statfsSync } from "node:fs";

const MIB = 2 ** 20;
/** Each mark is so many bytes or, on a small disk, such a part of it. */
const LOW = { bytes: 1024 * MIB, part: 0.05 };
const FULL = { bytes: 16 * MIB, part: 0.01 };
const FULL_INODES = 16;
const RESERVE_FACTOR = 2;

export const NO_SPACE = /no space left on device/i;

type Mark = typeof LOW;

export interface Space {
  freeBytes: number;
  totalBytes: number;
  freeInodes: number;
  /** 0 on a file system with no limit on its files. */
  totalInodes: number;
}

/** The file system of a folder. One that this process cannot see never counts as short of space. */
export class Disk {
  #fullAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly folder: string | undefined,
    private readonly owner: string,
  ) {}

  /** Says so if there is too little space for more work. */
  lowProblem(): string | null {
    return this.#below(LOW);
  }

  /** Says so if writes may be failing. */
  fullProblem(): string | null {
    const problem = this.#below(FULL);
    if (problem !== null) this.#fullAtMs = performance.now();
    return problem;
  }

  wasFullSince(timeMs: number): boolean {
    return this.fullProblem() !== null || this.#fullAtMs >= timeMs;
  }

  #below(mark: Mark): string | null {
    const space = this.#space();
    if (space === undefined || space.freeBytes >= bytesOf(mark, space)) return null;
    return (
      `The disk of ${this.owner} (${this.folder}) is full: it has room for ` +
      `${Math.floor(space.freeBytes / MIB)} MiB more. Free some space.`
    );
  }

  /** How much must be freed for the disk to be well clear of the mark at which work stops. */
  shortfallBytes(): number {
    const space = this.#space();
    return space ? Math.max(0, RESERVE_FACTOR * bytesOf(LOW, space) - space.freeBytes) : 0;
  }

  /** Synchronous, since it takes microseconds and every command's result waits for it. */
  space(): Space | undefined {
    if (this.folder === undefined) return undefined;
    try {
      const { bsize, blocks, bavail, files, ffree } = statfsSync(this.folder);
      const bytes = { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
      return { ...bytes, freeInodes: ffree, totalInodes: files };
    } catch {
      return undefined;
    }
  }

  /** With no inodes left, no byte is of use. */
  #space(): Space | undefined {
    const space = this.space();
    const lacksInodes = space && space.totalInodes > 0 && space.freeInodes < FULL_INODES;
    return lacksInodes ? { ...space, freeBytes: 0 } : space;
  }
}

function bytesOf(mark: Mark, { totalBytes }: Space): number {
  return Math.min(mark.bytes, mark.part * totalBytes);
}
