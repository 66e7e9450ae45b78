import { createReadStream, createWriteStream } from "node:fs";
import { lstat, mkdir, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { PassThrough, type Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { extract, type Pack, pack } from "tar-stream";

export interface UnpackLimits {
  /** Of the tar, once it is decompressed. */
  bytes: number;
  entries: number;
}

const LIMITS: UnpackLimits = { bytes: 4 * 1024 ** 3, entries: 100_000 };

/** A gzipped tar of the files and folders in `folder`. Links and devices are left out. */
export function packFolder(folder: string): Readable {
  const tar = pack();
  const archive = new PassThrough();
  // Either failure destroys `archive`, which is how its reader hears of it.
  pipeline(tar, createGzip(), archive).catch(() => {});
  addFolder(tar, folder, "").then(
    () => tar.finalize(),
    (error: Error) => archive.destroy(error),
  );
  return archive;
}

async function addFolder(tar: Pack, root: string, prefix: string): Promise<void> {
  for (const child of (await readdir(join(root, prefix))).sort()) {
    const name = prefix + child;
    const stats = await lstat(join(root, name));
    const header = { name, mode: stats.mode & 0o777, mtime: stats.mtime };
    if (stats.isDirectory()) {
      tar.entry({ ...header, type: "directory" });
      await addFolder(tar, root, `${name}/`);
    } else if (stats.isFile()) {
      const entry = tar.entry({ ...header, size: stats.size });
      await pipeline(createReadStream(join(root, name)), entry);
    }
  }
}

/**
 * Unpacks a gzipped tar into `folder`, which is created if missing. Only files and folders are
 * made, so no entry can lead a later one outside.
 */
export async function unpackFolder(
  archive: Readable,
  folder: string,
  limits: UnpackLimits = LIMITS,
): Promise<void> {
  const tar = extract();
  // A failure here destroys `tar`, and so ends the loop over its entries.
  pipeline(archive, createGunzip(), atMost(limits.bytes), tar).catch(() => {});
  try {
    await writeEntries(tar, folder, limits.entries);
  } catch (error) {
    archive.destroy();
    if (error instanceof SlotpoolError) throw error;
    const message = `Cannot unpack an archive into ${folder}: ${messageOf(error)}`;
    throw new SlotpoolError("store_failed", message, { cause: error });
  }
}

async function writeEntries(
  tar: ReturnType<typeof extract>,
  folder: string,
  maxEntries: number,
): Promise<void> {
  let count = 0;
  for await (const entry of tar) {
    if (++count > maxEntries) throw tooLarge(`${maxEntries} entries`);
    const { name, type, mode = 0 } = entry.header;
    if (name.startsWith("/") || name.split("/").includes("..")) {
      const message = `The archive's entry ${JSON.stringify(name)} leads outside ${folder}.`;
      throw new SlotpoolError("invalid_request", message);
    }
    const path = join(folder, name);
    if (type === "file") {
      await mkdir(dirname(path), { recursive: true });
      await rm(path, { force: true });
      await pipeline(entry, createWriteStream(path, { flags: "wx", mode: (mode & 0o755) | 0o600 }));
    } else {
      if (type === "directory") await mkdir(path, { recursive: true });
      entry.resume();
    }
  }
  await mkdir(folder, { recursive: true });
}

function atMost(maxBytes: number): (chunks: AsyncIterable<Buffer>) => AsyncIterable<Buffer> {
  return async function* (chunks) {
    let bytes = 0;
    for await (const chunk of chunks) {
      bytes += chunk.length;
      if (bytes > maxBytes) throw tooLarge(`${maxBytes} bytes`);
      yield chunk;
    }
  };
}

function tooLarge(limit: string): SlotpoolError {
  return new SlotpoolError("too_large", `The archive holds more than the limit of ${limit}.`);
}
