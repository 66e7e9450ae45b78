import { createHash, randomUUID } from "node:crypto";
import { type FileHandle, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import type { Digest } from "@slotpool/protocol";

/** The most that is held in memory, and so the size of a blob that needs no file. */
const CHUNK_BYTES = 256 * 1024;

export interface Spooled extends AsyncDisposable {
  digest: Digest;
  /** Reads the bytes from their start. */
  open(): Readable;
}

/** Keeps a blob for its upload: the digest is needed first, and a repeat reads the bytes again. */
export async function spool(
  bytes: AsyncIterable<Uint8Array>,
  signal?: AbortSignal,
): Promise<Spooled> {
  const hash = createHash("sha256");
  let file: FileHandle | undefined;
  let held: Uint8Array[] = [];
  let heldBytes = 0;
  try {
    for await (const chunk of bytes) {
      signal?.throwIfAborted();
      hash.update(chunk);
      held.push(chunk);
      heldBytes += chunk.length;
      if (heldBytes <= CHUNK_BYTES) continue;
      file ??= await namelessFile();
      await file.appendFile(Buffer.concat(held));
      [held, heldBytes] = [[], 0];
    }
  } catch (error) {
    await file?.close();
    throw error;
  }
  const tail = Buffer.concat(held);
  async function* chunks(): AsyncIterable<Buffer> {
    if (file) yield* chunksOf(file);
    yield tail;
  }
  return {
    digest: hash.digest("hex"),
    open: () => Readable.from(chunks(), { objectMode: false }),
    [Symbol.asyncDispose]: async () => file?.close(),
  };
}

/** Its room comes back when it is closed, or when this process is killed. */
async function namelessFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `slotpool-blob-${randomUUID()}`);
  const file = await open(path, "wx+", 0o600);
  await rm(path, { force: true });
  return file;
}

/** Not a read stream, which would close the file with the first try that fails. */
async function* chunksOf(file: FileHandle): AsyncIterable<Buffer> {
  for (let position = 0; ; ) {
    const { buffer, bytesRead } = await file.read(
      Buffer.allocUnsafe(CHUNK_BYTES),
      0,
      CHUNK_BYTES,
      position,
    );
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}
