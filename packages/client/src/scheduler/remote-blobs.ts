import { createHash } from "node:crypto";
import { createReadStream, type ReadStream } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { type BlobSink, type BlobSource, type Digest, hasCause } from "@slotpool/protocol";
import { callStream, callVoid, type Peer } from "../http.ts";

/** The scheduler syncs a blob to its disk before it answers. */
const UPLOAD_SILENCE_MS = 120_000;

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
    let folder: string | undefined;
    try {
      folder = await mkdtemp(join(tmpdir(), "slotpool-blob-"));
      const file = join(folder, "blob");
      await writeFile(file, hashed(), { signal });
      const digest = hash.digest("hex");
      if (!(await this.has(digest, signal))) await this.upload(digest, file, signal);
      return digest;
    } finally {
      await chunks.return?.();
      if (folder) await rm(folder, { recursive: true, force: true });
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

  private async upload(digest: Digest, file: string, signal?: AbortSignal): Promise<void> {
    let bytes: ReadStream | undefined;
    const stream = async (): Promise<Readable> => {
      bytes?.destroy();
      bytes = createReadStream(file);
      return bytes;
    };
    try {
      const path = pathOf(digest);
      await callVoid(this.#peer, {
        method: "PUT",
        path,
        stream,
        signal,
        timeoutMs: UPLOAD_SILENCE_MS,
      });
    } finally {
      bytes?.destroy();
    }
  }
}

const pathOf = (digest: Digest): string => `/v1/blobs/${encodeURIComponent(digest)}`;
