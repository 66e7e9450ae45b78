import type { Readable } from "node:stream";
import { type BlobSink, type BlobSource, type Digest, hasCause } from "@slotpool/protocol";
import { callStream, callVoid, type Peer } from "../http.ts";
import { type Spooled, spool } from "./spool.ts";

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

  /** Uploads the bytes unless the scheduler has them. */
  async put(bytes: AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<Digest> {
    await using blob = await spool(bytes, signal);
    if (!(await this.has(blob.digest, signal))) await this.upload(blob, signal);
    return blob.digest;
  }

  /** As `put`, without first asking, for bytes that nobody is likely to have sent. */
  async putNew(bytes: AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<Digest> {
    await using blob = await spool(bytes, signal);
    await this.upload(blob, signal);
    return blob.digest;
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

  private upload({ digest, open }: Spooled, signal?: AbortSignal): Promise<void> {
    return callVoid(this.#peer, {
      method: "PUT",
      path: pathOf(digest),
      stream: async () => open(),
      signal,
      timeoutMs: UPLOAD_SILENCE_MS,
    });
  }
}

const pathOf = (digest: Digest): string => `/v1/blobs/${encodeURIComponent(digest)}`;
