import { createHash } from "node:crypto";

const MAX_NAME_BYTES = 120;

/** One line that cannot move a terminal's cursor, restyle it or reorder the text around it. */
export function inertLine(text: string, maxLength = 1000): string {
  const line = text
    .replace(/[\t\n\r\u2028\u2029]+/g, " ")
    .replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\uFFFD");
  return line.length > maxLength ? `${line.slice(0, maxLength - 1)}…` : line;
}

export function inertLines(text: string): string {
  return text
    .split(/\r?\n/)
    .map((line) => inertLine(line, Number.POSITIVE_INFINITY))
    .join("\n");
}

/** One harmless part of a path. A name that had to change gets a hash, to stay its own. */
export function inertFileName(name: string): string {
  const plain = name.replace(/[^\p{L}\p{M}\p{N}_.+=@,-]|^[.-]/gu, "_");
  if (plain === name && name !== "" && Buffer.byteLength(name) <= MAX_NAME_BYTES) return name;
  const hash = createHash("sha256").update(name).digest("hex").slice(0, 8);
  return `${[...plain].slice(0, MAX_NAME_BYTES / 4).join("")}-${hash}`;
}

/** JSON that is safe to print too: `JSON.stringify` leaves the upper control characters raw. */
export function inertJson(value: unknown): string {
  const json = JSON.stringify(value, null, 2).replace(
    /[\u007f-\u009f\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return `${json}\n`;
}
