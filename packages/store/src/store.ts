import type { BlobSink, BlobSource, Digest } from "@slotpool/protocol";

export interface Blobs extends BlobSource, BlobSink {
  has(digest: Digest): Promise<boolean>;
  /** With `expected`, bytes of another digest are refused and nothing is stored. */
  put(bytes: AsyncIterable<Uint8Array>, expected?: Digest): Promise<Digest>;
}

/**
 * Small texts that never change, under keys such as `runs/r1/manifest.json`. Each part of a key
 * starts with a letter or digit, and goes on with those, dots, dashes and `_`.
 */
export interface Records {
  /** Writes only if the key is absent, and says whether it did. The first writer wins. */
  create(key: string, text: string): Promise<boolean>;
  read(key: string): Promise<string | undefined>;
}

/** A write is whole or absent, and durable once it returns. Faults throw `store_failed`. */
export interface Store {
  readonly blobs: Blobs;
  readonly records: Records;
}
