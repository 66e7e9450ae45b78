import { readFile } from "node:fs/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { parse, YAMLError } from "yaml";
import type { z } from "zod";

/** Reads a daemon's YAML file. `shape` tells the operator what belongs in it. */
export async function readYamlFile<T>(
  path: string,
  schema: z.ZodType<T>,
  shape: string,
): Promise<T> {
  const refuse = (fault: string): SlotpoolError =>
    new SlotpoolError("invalid_config", `Cannot use ${path}: ${fault}. Give a file of ${shape}.`);
  let contents: unknown;
  try {
    contents = parse(await readFile(path, "utf8"), { merge: true, logLevel: "error" });
  } catch (error) {
    // The parser's own message quotes the line, which may hold a key.
    throw refuse(
      error instanceof YAMLError
        ? `line ${error.linePos?.[0].line ?? 1} is not valid YAML`
        : messageOf(error),
    );
  }
  const { data, error } = schema.safeParse(contents);
  if (!error) return data;
  throw refuse(
    error.issues
      .map(({ path, message }) => `${path.join(".") || "top level"}: ${message}`)
      .join("; "),
  );
}
