import { type BlobSink, type BlobSource, type Digest, SlotpoolError } from "@slotpool/protocol";

export interface Blobs extends BlobSource, BlobSink {
  has(digest: Digest): Promise<boolean>;
  /** With `expected`, bytes of another digest are refused and nothing is stored. */
  put(bytes: AsyncIterable<Uint8Array>, expected?: Digest): Promise<Digest>;
  /** As `has`, and marks the blob as used now, which `put` does too. */
  touch(digest: Digest): Promise<boolean>;
  /** In no order. Blobs may be removed while it runs. */
  list(): AsyncIterable<{ digest: Digest; usedAtMs: number }>;
  /**
   * Says whether it removed the blob. A `put` or `touch` that starts at or after `sinceMs` and
   * succeeds keeps the blob, even if it runs at the same time in another process.
   */
  removeIfUnusedSince(digest: Digest, sinceMs: number): Promise<boolean>;
}

/**
 * Small texts that never change, under keys such as `runs/r1/manifest.json`. Each part of a key
 * starts with a letter or digit, and goes on with those, dots, dashes and `_`.
 */
export interface Records {
  /** Writes only if the key is absent, and says whether it did. The first writer wins. */
  create(key: string, text: string): Promise<boolean>;
  read(key: string): Promise<string | undefined>;
  /** The keys that start with `prefix`, in no order. Records may be removed while it runs. */
  list(prefix: string): AsyncIterable<{ key: string; writtenAtMs: number }>;
  /** Removing what is absent succeeds. */
  remove(key: string): Promise<void>;
}

/** A write is whole or absent, and durable once it returns. Faults throw `store_failed`. */
export interface Store {
  readonly blobs: Blobs;
  readonly records: Records;
}

export const FORMAT_VERSION = "1";

const RECORD_KEY = /^[A-Za-z0-9][\w.-]*(\/[A-Za-z0-9][\w.-]*)*$/;

export const isRecordKey = (key: string): boolean => RECORD_KEY.test(key);

export function checkedKey(key: string): string {
  if (isRecordKey(key)) return key;
  throw new SlotpoolError("invalid_request", `"${key}" cannot be the key of a record.`);
}

export function checkedPrefix(prefix: string): string {
  if (isRecordKey(`${prefix}a`)) return prefix;
  throw new SlotpoolError("invalid_request", `"${prefix}" cannot start the key of a record.`);
}

/** `text` is what the store's `format-version`, at `address`, holds. */
export function checkFormat(text: string, address: string): void {
  if (text.trim() === FORMAT_VERSION) return;
  throw new SlotpoolError(
    "invalid_config",
    `${address} says format "${text.trim().slice(0, 20)}", and this slotpool reads format ` +
      `${FORMAT_VERSION}. Upgrade slotpool, or give it another store.`,
  );
}
