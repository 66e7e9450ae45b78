import { createHash } from "node:crypto";
import { pipeline, type Readable, Transform } from "node:stream";
import { Digest, SlotpoolError } from "@slotpool/protocol";

export const isDigest = (text: string): boolean => Digest.safeParse(text).success;

export function checkedDigest(digest: Digest): Digest {
  if (isDigest(digest)) return digest;
  throw new SlotpoolError("invalid_request", "A digest is a SHA-256 in lower-case hex.");
}

export function noBlob(digest: Digest): SlotpoolError {
  return new SlotpoolError("not_found", `There is no blob ${digest}.`);
}

/**
 * Hashes `bytes` on their way to `write`, which may ask for the digest once it has read them all.
 * With a digest other than `expected`, they fail in place of ending.
 */
export async function writeHashed(
  bytes: AsyncIterable<Uint8Array>,
  expected: Digest | undefined,
  write: (bytes: AsyncIterable<Uint8Array>, digestOf: () => Digest) => Promise<unknown>,
): Promise<Digest> {
  let digest = "";
  let sourceError: unknown;
  const chunks = bytes[Symbol.asyncIterator]();
  // Reading starts before the first wait, so that a stream's early error has a listener.
  let next = await chunks.next();
  async function* hashed(): AsyncIterable<Uint8Array> {
    const hash = createHash("sha256");
    try {
      for (; !next.done; next = await chunks.next()) {
        hash.update(next.value);
        yield next.value;
      }
    } catch (error) {
      sourceError = error;
      throw error;
    }
    digest = hash.digest("hex");
    if (expected !== undefined && digest !== expected) {
      throw new SlotpoolError(
        "invalid_request",
        `The bytes sent as blob ${expected} have the SHA-256 ${digest}. Send them under that one.`,
      );
    }
  }
  try {
    await write(hashed(), () => digest);
  } catch (error) {
    // The source's failure is the caller's own, not the store's.
    throw sourceError ?? error;
  } finally {
    await chunks.return?.();
  }
  return digest;
}

/** Passes the bytes on, and fails in place of ending if the store has changed them. */
export function verified(
  bytes: Readable,
  digest: Digest,
  address: string,
  explain: (error: Error) => Error,
): Readable {
  const hash = createHash("sha256");
  const checker = new Transform({
    transform(chunk: Buffer, _encoding, done): void {
      hash.update(chunk);
      done(null, chunk);
    },
    flush(done): void {
      const message = `The blob ${address} is damaged. Remove it, so that it can be stored again.`;
      done(hash.digest("hex") === digest ? null : new SlotpoolError("store_failed", message));
    },
  });
  bytes.once("error", (error) => checker.destroy(explain(error)));
  return pipeline(bytes, checker, () => {});
}
