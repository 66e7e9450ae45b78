import { existsSync } from "node:fs";
import { join } from "node:path";
import type { z } from "zod";
import { check, readJson } from "../experiment/input.ts";
import { writeAtomically } from "../files.ts";
import type { MethodContext } from "./method.ts";

/** A JSON file in a method's state folder. While it is missing, it reads as the schema's defaults. */
export class StateFile<T extends z.ZodType> {
  constructor(
    private readonly name: string,
    private readonly schema: T,
  ) {}

  read({ stateDir }: MethodContext): z.output<T> {
    const path = join(stateDir, this.name);
    return check(
      this.schema,
      existsSync(path) ? readJson(path, "the method's state").value : {},
      path,
    );
  }

  write({ stateDir }: MethodContext, value: z.output<T>): void {
    writeAtomically(join(stateDir, this.name), `${JSON.stringify(value, null, 2)}\n`);
  }
}
