import { inertJson, inertLine } from "./inert.ts";

/** Prints what a command found: `value` as JSON if that was asked for, and otherwise `lines`. */
export function print(asJson: boolean | undefined, value: unknown, lines: readonly string[]): void {
  process.stdout.write(
    asJson ? inertJson(value) : lines.map((line) => `${inertLine(line, 2000)}\n`).join(""),
  );
}
