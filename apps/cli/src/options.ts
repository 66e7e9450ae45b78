import { InvalidArgumentError, Option } from "commander";
import { z } from "zod";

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

export function schedulerOption(): Option {
  return setting("--scheduler <url>", "the scheduler's address")
    .argParser(httpUrl)
    .default("http://127.0.0.1:8000");
}
