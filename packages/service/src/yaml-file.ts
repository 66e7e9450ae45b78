import { readFile, stat } from "node:fs/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { parse, YAMLError } from "yaml";
import type { z } from "zod";

const MAX_BYTES = 4 * 1024 * 1024;
/** Weighted by what each alias expands to. A nodes.yaml may use one for each of its nodes. */
const MAX_ALIASES = 10_000;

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
    if ((await stat(path)).size > MAX_BYTES) {
      throw new Error(`it is over the limit of ${MAX_BYTES} bytes`);
    }
    const options = { merge: true, logLevel: "error", maxAliasCount: MAX_ALIASES } as const;
    contents = parse(await readFile(path, "utf8"), options);
  } catch (error) {
    if (/alias count/.test(messageOf(error))) {
      throw refuse(`its aliases expand past the limit of ${MAX_ALIASES}`);
    }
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
