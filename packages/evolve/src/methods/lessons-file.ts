import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../files.ts";
import { LESSONS_FILE } from "../harness.ts";
import type { MethodContext } from "./method.ts";

/** In the state folder. */
const SEED_FILE = "seed_lessons.md";

const read = (path: string): string => (existsSync(path) ? readFileSync(path, "utf8") : "");

function write(path: string, text: string): void {
  if (text === "") rmSync(path, { force: true });
  else writeAtomically(path, `${text}\n`);
}

/** The harness's lessons: those that the first state came with, then the method's own. */
export class LessonsFile {
  constructor(private readonly heading: string) {}

  /** Sets the seed aside. A first state from an earlier run has `own` in the file already. */
  initialize(context: MethodContext, own: string): void {
    const given = read(join(context.harnessDir, LESSONS_FILE));
    write(join(context.stateDir, SEED_FILE), given.replace(this.#section(own), "").trim());
    if (own !== "") this.write(context, own);
  }

  write({ stateDir, harnessDir }: MethodContext, own: string): void {
    const parts = [read(join(stateDir, SEED_FILE)).trim(), this.#section(own)];
    write(join(harnessDir, LESSONS_FILE), parts.filter(Boolean).join("\n\n"));
  }

  /** With no lessons, there is no heading either. */
  #section(own: string): string {
    return own && `${this.heading}\n\n${own}`;
  }
}
