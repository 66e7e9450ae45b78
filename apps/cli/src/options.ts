import { splitUrls } from "@slotpool/client";
import { InvalidArgumentError, Option } from "commander";
import { z } from "zod";
import { shellWord } from "./terminal/words.ts";

/** A flag that is also the variable SLOTPOOL_<FLAG>. */
export function setting(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`SLOTPOOL_${option.name().toUpperCase().replaceAll("-", "_")}`);
}

function parser<T>(schema: z.ZodType<T>, expected: string): (text: string) => T {
  return (text) => {
    const { success, data } = schema.safeParse(text);
    if (!success) throw new InvalidArgumentError(`Give ${expected}.`);
    return data;
  };
}

export const positiveNumber = parser(z.coerce.number().positive(), "a number above 0");

export function wholeNumber(min: number, max: number): (text: string) => number {
  return parser(z.coerce.number().int().min(min).max(max), `a whole number from ${min} to ${max}`);
}

export const httpUrl = parser(
  z.url({ protocol: /^https?$/ }),
  "a URL such as http://127.0.0.1:8000",
);

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** NaN for what is no duration. A bare number is none, since its unit would be a guess. */
function msOf(text: string): number {
  const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)([a-z]+)$/.exec(text) ?? [];
  return Math.round(Number(amount) * (UNIT_MS[unit] ?? Number.NaN));
}

/** Reads a duration, such as 90s, as milliseconds. */
export function durationMs(min: string, max: string): (text: string) => number {
  return parser(
    z
      .string()
      .transform(msOf)
      .pipe(z.number().min(msOf(min)).max(msOf(max))),
    `a duration with its unit, such as 90s, 10m, 12h or 7d, from ${min} to ${max}`,
  );
}

/**
 * Gathers a repeatable KEY=VALUE flag into a map that `schema` accepts. A variable cannot be
 * repeated, so commas join pairs too.
 */
export function pairs<T>(
  schema: z.ZodType<Record<string, T>>,
  expected: string,
): (text: string, earlier?: Record<string, T>) => Record<string, T> {
  const entries = z.array(z.tuple([z.string(), z.string()])).transform(Object.fromEntries);
  const split = (text: string): string[][] =>
    text.split(",").map((pair) => /^(.+?)=(.+)$/.exec(pair.trim())?.slice(1) ?? []);
  const parse = parser(z.string().transform(split).pipe(entries).pipe(schema), expected);
  return (text, earlier) => ({ ...earlier, ...(text === "" ? {} : parse(text)) });
}

const DEFAULT_SCHEDULER_URL = "http://127.0.0.1:8000";

export function schedulerOption(): Option {
  return (
    setting("--scheduler <urls>", "the scheduler's address, or several joined by commas")
      // Not an InvalidArgumentError, whose message would repeat a password.
      .argParser((list) => splitUrls(list, "the scheduler (--scheduler)").join(","))
      .default(DEFAULT_SCHEDULER_URL)
  );
}

/** The end of a command that is to reach this scheduler, with its leading space. */
export function schedulerFlag(urls: string): string {
  const isDefault = urls === DEFAULT_SCHEDULER_URL && !process.env.SLOTPOOL_SCHEDULER;
  return isDefault ? "" : ` --scheduler ${shellWord(urls)}`;
}
