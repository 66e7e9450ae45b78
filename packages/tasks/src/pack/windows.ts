import { posix } from "node:path";
import { BOM, headOf } from "./content.ts";
import type { Started } from "./started-programs.ts";
import type { FileEntry } from "./tar.ts";

/**
 * What a task's control files show of how it was saved. A missing run bit or a CRLF may be the very
 * fault that an agent is asked to mend, so none is undone without evidence.
 */
export interface WindowsMarks {
  /** A control file has CRLF or a BOM: the scripts are mended. */
  edited: boolean;
  /** Two control files have CRLF: all text files are. */
  converted: boolean;
  hasBom: boolean;
}

export interface Evidence {
  marks: WindowsMarks;
  /** What the Dockerfile or the entry script runs cannot be meant to be broken. */
  started: Started;
  lostRunBits: boolean;
  /** The reference solution's text. The faults that it mends are meant. */
  solution: string;
}

const MENDS_MODE = /\bchmod\b|\binstall\b.* -\w*m/;
const MENDS_LINE_ENDS = /dos2unix|fromdos|\\r|\\015|\\x0d/;

/** Takes each control file's bytes as Latin-1. */
export function windowsMarks(controlFiles: readonly string[]): WindowsMarks {
  const withCrlf = controlFiles.filter((text) => /^[^\n]*\r\n/.test(text)).length;
  const hasBom = controlFiles.some((text) => text.startsWith(BOM));
  return { edited: hasBom || withCrlf > 0, converted: withCrlf >= 2, hasBom };
}

export function changesModes(script: string): boolean {
  return MENDS_MODE.test(script);
}

function isScript({ name, path }: FileEntry): boolean {
  return /\.(ba)?sh$/.test(name) || headOf(path).replace(BOM, "").startsWith("#!");
}

/** Whether a line of the solution applies `tool` to this file, by its name or as `*.ending`. */
function mends(solution: string, tool: RegExp, name: string): boolean {
  const wildcard = `*${posix.extname(name)}`;
  return solution
    .split("\n")
    .filter((line) => tool.test(line))
    .flatMap((line) => line.split(/[\s"'/;<>()]+/))
    .some((word) => word === name || word === wildcard);
}

/** The file as it was before Windows had it, as far as the evidence shows. */
export function mend(entry: FileEntry, evidence: Evidence): FileEntry {
  const { marks, started, lostRunBits, solution } = evidence;
  const name = posix.basename(entry.name);
  const isStarted = started.all.has(name);
  if (!marks.edited && !lostRunBits && !isStarted && !started.direct.has(name)) return entry;

  const keepsCrlf = mends(solution, MENDS_LINE_ENDS, name);
  if (!isScript(entry)) {
    const toLf = marks.converted && !keepsCrlf ? "if-throughout" : undefined;
    return { ...entry, toLf, dropBom: marks.converted && marks.hasBom };
  }
  const needsRunBit =
    started.direct.has(name) || (lostRunBits && !mends(solution, MENDS_MODE, name));
  return {
    ...entry,
    isExecutable: entry.isExecutable || needsRunBit,
    toLf: isStarted || (marks.edited && !keepsCrlf) ? "always" : undefined,
    dropBom: isStarted || marks.edited,
  };
}
