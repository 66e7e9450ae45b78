import { posix } from "node:path";
import { shellQuote } from "@slotpool/protocol";

/** Linux takes 128 KiB in one argument, and a command is one argument of its shell. */
const MAX_PIECE_BYTES = 96 * 1024;
const BACKSLASH = 0x5c;

/**
 * The commands that write a file, in order. Unlike an upload, they run as the agent's user, so they
 * can do only what it could; and they need nothing but the shell and `mkdir`.
 */
export function writeCommands(path: string, content: string): string[] {
  const file = pathWord(path);
  const parent = pathWord(posix.dirname(path));
  return printfPieces(content).map((piece, index) =>
    index === 0
      ? `{ [ -d ${parent} ] || mkdir -p -- ${parent}; } && printf -- '${piece}' > ${file}`
      : `printf -- '${piece}' >> ${file}`,
  );
}

function pathWord(path: string): string {
  return /^~(\/|$)/.test(path) ? `~/${shellQuote(path.slice(2))}` : shellQuote(path);
}

/** Formats for `printf`, cut between characters and between escapes. */
function printfPieces(content: string): string[] {
  const format = Buffer.from(
    content.replace(/[\\%']|[^\n\t -~\x80-\uffff]/g, (character) => {
      return `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`;
    }),
  );
  const splitsSomething = (at: number): boolean =>
    ((format[at] ?? 0) & 0xc0) === 0x80 || format.subarray(at - 3, at).includes(BACKSLASH);

  const pieces: string[] = [];
  let start = 0;
  do {
    let end = start + MAX_PIECE_BYTES;
    while (end < format.length && splitsSomething(end)) end--;
    pieces.push(format.toString("utf8", start, end));
    start = end;
  } while (start < format.length);
  return pieces;
}
