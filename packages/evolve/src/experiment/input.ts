// Reading the user's files, and refusing them in words that name the place.
import { readFileSync } from "node:fs";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { z } from "zod";

const NAMES_SHOWN = 8;

export const invalid = (message: string): SlotpoolError =>
  new SlotpoolError("invalid_config", message);

/** Such as "a, b, c and 4 more". */
export function listed(names: Iterable<string>): string {
  const all = [...new Set(names)];
  const more = all.length - NAMES_SHOWN;
  return all.slice(0, NAMES_SHOWN).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** `what` completes "Cannot read". */
export function readJson(path: string, what: string): { text: string; value: unknown } {
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    const fix = error instanceof TypeError ? "Save it as UTF-8." : "Check that path.";
    throw invalid(`Cannot read ${what} ${path} (${messageOf(error)}). ${fix}`);
  }
  try {
    return { text, value: JSON.parse(text) };
  } catch (error) {
    // The parser's message may quote the text, and the text may hold a key.
    const [problem] = messageOf(error).split(/, (?:\.\.\.)?"| in JSON| at position/);
    const position = /at position (\d+)/.exec(messageOf(error))?.[1];
    const line = position ? `, line ${text.slice(0, Number(position)).split("\n").length},` : "";
    throw invalid(`Cannot read ${what}: ${path}${line} is not valid JSON (${problem}).`);
  }
}

export function check<T extends z.ZodType>(schema: T, value: unknown, where: string): z.output<T> {
  const parsed = schema.safeParse(value, { reportInput: true });
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const key = z.core.toDotPath(issue?.path ?? []);
  if (key && issue?.input === undefined) throw invalid(`${where} lacks ${key}. Add it.`);
  throw invalid(`Cannot use ${key ? `${key} in ` : ""}${where}: ${issue?.message}.`);
}

/** SEAGym converts a number that is written as text, so this does too. */
export const numeric = <T extends z.ZodType>(schema: T): z.ZodPreprocess<T> =>
  z.preprocess(
    (value) =>
      typeof value === "string" && /^\s*[+-]?\d+(\.\d+)?\s*$/.test(value) ? Number(value) : value,
    schema,
  );

/** A section that is null or absent has its defaults. */
export const section = <T extends z.ZodType>(schema: T): z.ZodPreprocess<T> =>
  z.preprocess((value) => value ?? {}, schema);

export const atLeast = (min: number): z.ZodPreprocess<z.ZodInt> =>
  numeric(z.int(`it must be a whole number, at least ${min}`).min(min));

/** Text, or a whole number that stands for its digits. */
export const Name = z.preprocess(
  (value) => (Number.isInteger(value) ? String(value) : value),
  z.string("it must be text").min(1, "it must not be empty"),
);

export const Fields = z.record(z.string(), z.unknown(), "it must be an object");
export type Fields = z.infer<typeof Fields>;
