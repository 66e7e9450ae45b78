// Copies /logs/verifier out of a sandbox, whose contents are hostile.
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join, posix } from "node:path";
import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { hasCause, type Sandbox } from "@slotpool/protocol";
import { extract } from "tar-stream";
import { MAX_PATH_BYTES } from "../artifacts/confine.ts";
import { OUTPUT_FILE, VERDICT_FILES } from "./verdict.ts";

export const VERIFIER_LOGS = "/logs/verifier";

const MAX_FILE_BYTES = 16 * 1024 * 1024;
const MAX_TOTAL_BYTES = 32 * 1024 * 1024;
const MAX_ENTRIES = 1000;

interface Contents {
  /** The regular files, by relative path. */
  files: Map<string, Buffer>;
  complete: boolean;
}

/** Regular files by relative path. Links are never followed; what is past the bounds is left. */
export async function fetchLogs(
  sandbox: Sandbox,
  signal: AbortSignal,
): Promise<Map<string, Buffer>> {
  const { files, complete } = await readFiles(sandbox, VERIFIER_LOGS, signal);
  if (complete) return files;
  // Bulky logs must not hide the verdict behind them.
  for (const name of [OUTPUT_FILE, ...VERDICT_FILES].filter((wanted) => !files.has(wanted))) {
    const bytes = (await readFiles(sandbox, `${VERIFIER_LOGS}/${name}`, signal)).files.get(name);
    if (bytes) files.set(name, bytes);
  }
  return files;
}

async function readFiles(sandbox: Sandbox, path: string, signal: AbortSignal): Promise<Contents> {
  const archive = await sandbox.download(path, signal).catch((error: unknown) => {
    if (!hasCause(error, "not_found")) throw error;
  });
  return archive ? filesOf(archive) : { files: new Map(), complete: true };
}

/** Reads a tar until it passes a bound. */
export async function filesOf(archive: Readable, maxBytes = MAX_TOTAL_BYTES): Promise<Contents> {
  const files = new Map<string, Buffer>();
  const entries = extract();
  archive.on("error", (error) => entries.destroy(error)).pipe(entries);
  let [totalBytes, count] = [0, 0];
  try {
    for await (const entry of entries) {
      const { name, type, size = 0 } = entry.header;
      totalBytes += size;
      if (++count > MAX_ENTRIES || size > MAX_FILE_BYTES || totalBytes > maxBytes) {
        return { files, complete: false };
      }
      const bytes = await buffer(entry);
      // Resolving against the root takes out every "..".
      if (type === "file") files.set(posix.resolve("/", name).slice(1), bytes);
    }
    return { files, complete: true };
  } finally {
    archive.destroy();
  }
}

/**
 * A name that is too long, or that this file system cannot hold, is skipped: choosing one must not
 * fail the attempt.
 */
export async function saveLogs(files: ReadonlyMap<string, Buffer>, folder: string): Promise<void> {
  for (const [name, bytes] of files) {
    if (Buffer.byteLength(name) > MAX_PATH_BYTES) continue;
    const path = join(folder, name);
    try {
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, bytes);
    } catch (error) {
      const { code = "" } = error as NodeJS.ErrnoException;
      if (!/^(ENAMETOOLONG|EILSEQ|EINVAL|EEXIST|EISDIR|ENOTDIR)$/.test(code)) throw error;
    }
  }
}
