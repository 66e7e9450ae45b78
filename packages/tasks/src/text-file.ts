import { isUtf8 } from "node:buffer";
import { readFileSync, statSync } from "node:fs";
import { invalid } from "./refusals.ts";

export const MAX_TEXT_FILE_BYTES = 16 * 1024 * 1024;

/** Reads a file that is held in memory whole: a config, an instruction or an entry script. */
export function readBounded(path: string): Buffer {
  const stats = statSync(path);
  if (!stats.isFile()) throw invalid(path, "is not a regular file. Replace it with one.");
  if (stats.size > MAX_TEXT_FILE_BYTES) {
    throw invalid(path, "is larger than 16 MiB. Move its data into a file of its own.");
  }
  return readFileSync(path);
}

/** A UTF-8 file's text, with no BOM and with LF line ends. */
export function readText(path: string): string {
  const bytes = readBounded(path);
  if (!isUtf8(bytes) || bytes.includes(0)) {
    throw invalid(path, "is not UTF-8 text. Save it with the encoding UTF-8.");
  }
  return new TextDecoder().decode(bytes).replace(/\r\n?/g, "\n");
}
