import type { Readable } from "node:stream";
import { z } from "zod";

/** The SHA-256 of a blob's bytes, in lower-case hex. */
export const Digest = z.string().regex(/^[0-9a-f]{64}$/, "must be a SHA-256 in lower-case hex");
export type Digest = z.infer<typeof Digest>;

export interface BlobSource {
  /** Throws `not_found` for an unknown digest. */
  open(digest: Digest, signal?: AbortSignal): Promise<Readable>;
}

export interface BlobSink {
  /** Stores the bytes, unless they are there already. */
  put(bytes: AsyncIterable<Uint8Array>): Promise<Digest>;
}
