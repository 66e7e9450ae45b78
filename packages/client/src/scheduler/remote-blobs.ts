import { createHash, randomUUID } from "node:crypto";
import { type FileHandle, open, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { type BlobSink, type BlobSource, type Digest, hasCause } from "@slotpool/protocol";
import { callStream, callVoid, type Peer } from "../http.ts";

/** The scheduler syncs a blob to its disk before it answers. */
const UPLOAD_SILENCE_MS = 120_000;
const CHUNK_BYTES = 256 * 1024;

export class RemoteBlobs implements BlobSource, BlobSink {
  readonly #peer: Peer;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  open(digest: Digest, signal?: AbortSignal): Promise<Readable> {
    return callStream(this.#peer, { method: "GET", path: pathOf(digest), signal });
  }

  /** Spools to a file: the digest is needed first, and a repeated upload reads the bytes again. */
  async put(bytes: AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<Digest> {
    const hash = createHash("sha256");
    const chunks = bytes[Symbol.asyncIterator]();
    // Reading starts before the first wait, so that a stream's early error has a listener.
    let next = await chunks.next();
    async function* hashed(): AsyncIterable<Uint8Array> {
      for (; !next.done; next = await chunks.next()) {
        hash.update(next.value);
        yield next.value;
      }
    }
    let file: FileHandle | undefined;
    try {
      file = await namelessFile();
      await writeFile(file, hashed(), { signal });
      const digest = hash.digest("hex");
      if (!(await this.has(digest, signal))) await this.upload(digest, file, signal);
      return digest;
    } finally {
      await chunks.return?.();
      await file?.close();
    }
  }

  private async has(digest: Digest, signal?: AbortSignal): Promise<boolean> {
    try {
      await callVoid(this.#peer, { method: "HEAD", path: pathOf(digest), signal });
      return true;
    } catch (error) {
      if (hasCause(error, "not_found")) return false;
      throw error;
    }
  }

  private upload(digest: Digest, file: FileHandle, signal?: AbortSignal): Promise<void> {
    return callVoid(this.#peer, {
      method: "PUT",
      path: pathOf(digest),
      stream: async () => Readable.from(chunksOf(file), { objectMode: false }),
      signal,
      timeoutMs: UPLOAD_SILENCE_MS,
    });
  }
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

const pathOf = (digest: Digest): string => `/v1/blobs/${encodeURIComponent(digest)}`;
