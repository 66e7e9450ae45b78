import { lstatSync, realpathSync, statSync } from "node:fs";
import { basename, isAbsolute, join, relative, sep } from "node:path";
import { invalid } from "./refusals.ts";
import { readText } from "./text-file.ts";

export function isWithin(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return way !== ".." && !way.startsWith(`..${sep}`) && !isAbsolute(way);
}

/** A task's folder. Files are named relative to it, and no link leads a read out of it. */
export class TaskFolder {
  readonly name: string;
  readonly realPath: string;

  constructor(readonly path: string) {
    this.name = basename(path);
    this.realPath = realpathSync.native(path);
  }

  /** The path to show in a message. */
  where(file: string): string {
    return join(this.path, file);
  }

  has(file: string): boolean {
    try {
      return lstatSync(this.where(file), { throwIfNoEntry: false }) !== undefined;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOTDIR") return false;
      throw error;
    }
  }

  /** The path to open. */
  resolve(file: string): string {
    const path = realpathSync.native(this.where(file));
    if (isWithin(this.realPath, path)) return path;
    throw invalid(
      this.where(file),
      "is a link that leads out of the task. Replace it with a copy, as `cp -RL` does.",
    );
  }

  /** Refuses the task unless it has this file, which is there to `purpose`. */
  require(file: string, purpose: string): void {
    if (this.has(file) && statSync(this.resolve(file)).isFile()) return;
    throw invalid(this.where(file), `no such file. Add it, to ${purpose}.`);
  }

  readText(file: string): string {
    this.resolve(file);
    return readText(this.where(file));
  }
}
