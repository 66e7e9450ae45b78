// An object's time cannot be changed, so `blobs/DIGEST.used` marks a later use. Nor can a delete
// depend on that mark. So a remover raises `blobs/DIGEST.removing` and then reads the marks, while a
// user makes a mark and then reads the flag: at least one of the two sees the other.
import { randomUUID } from "node:crypto";
import { open, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Digest, messageOf, SlotpoolError } from "@slotpool/protocol";
import type { Bucket } from "./bucket.ts";
import { checkedDigest, isDigest, noBlob, verified, writeHashed } from "./digests.ts";
import type { Blobs } from "./store.ts";

/** A remover deletes within this time of raising its flag, or not at all. */
const REMOVAL_MS = 10_000;
/** A flag this old is a crash's leftover. The margin is for clocks that differ. */
const ABANDONED_FLAG_MS = 30_000;
const FLAG_POLL_MS = 100;

const keyOf = (digest: Digest): string => `blobs/${checkedDigest(digest)}`;
const markOf = (digest: Digest): string => `${keyOf(digest)}.used`;
const flagOf = (digest: Digest): string => `${keyOf(digest)}.removing`;

export class S3Blobs implements Blobs {
  constructor(private readonly bucket: Bucket) {}

  async has(digest: Digest): Promise<boolean> {
    return (await this.bucket.writtenAtMs(keyOf(digest))) !== undefined;
  }

  async open(digest: Digest, signal?: AbortSignal): ReturnType<Blobs["open"]> {
    const body = await this.bucket.open(keyOf(digest), signal);
    if (!body) throw noBlob(digest);
    return verified(body, digest, `${keyOf(digest)} of ${this.bucket.address}`, (error) =>
      signal?.aborted ? signal.reason : this.bucket.explain(error),
    );
  }

  async put(bytes: AsyncIterable<Uint8Array>, expected?: Digest): Promise<Digest> {
    const digest = await writeHashed(bytes, expected, (hashed, digestOf) =>
      expected === undefined
        ? spooled(hashed, (again) => this.bucket.upload(keyOf(digestOf()), again))
        : this.bucket.upload(keyOf(expected), hashed),
    );
    await this.outwaitRemoval(digest);
    if (await this.has(digest)) return digest;
    const message = `The blob ${digest} expired just as it was stored again. Send it once more.`;
    throw new SlotpoolError("store_failed", message);
  }

  async touch(digest: Digest): Promise<boolean> {
    if (!(await this.has(digest))) return false;
    await this.bucket.write(markOf(digest), Buffer.alloc(0));
    // A remover that then failed may have taken the mark alone.
    if (await this.outwaitRemoval(digest)) return this.touch(digest);
    return this.has(digest);
  }

  /** Also names a blob of which a crash left only a mark, so that a sweep clears that too. */
  async *list(): AsyncIterable<{ digest: Digest; usedAtMs: number }> {
    let blob: { digest: Digest; usedAtMs: number } | undefined;
    for await (const { key, writtenAtMs } of this.bucket.list("blobs/")) {
      const [digest = ""] = key.slice("blobs/".length).split(".");
      if (!isDigest(digest)) continue;
      if (blob?.digest === digest) {
        blob.usedAtMs = Math.max(blob.usedAtMs, writtenAtMs);
      } else {
        if (blob) yield blob;
        blob = { digest, usedAtMs: writtenAtMs };
      }
    }
    if (blob) yield blob;
  }

  async removeIfUnusedSince(digest: Digest, sinceMs: number): Promise<boolean> {
    const { bucket } = this;
    const deadline = AbortSignal.timeout(REMOVAL_MS);
    if (!(await bucket.create(flagOf(digest), ""))) {
      await this.outwaitRemoval(digest);
      return false;
    }
    const times = await Promise.all(
      [keyOf(digest), markOf(digest)].map((key) => bucket.writtenAtMs(key)),
    );
    const isUnused = times.every((atMs) => atMs === undefined || atMs < sinceMs);
    if (isUnused) {
      await bucket.remove(markOf(digest), deadline);
      await bucket.remove(keyOf(digest), deadline);
    }
    // After a failure the flag stays, since a delete may still be on its way.
    await bucket.remove(flagOf(digest), deadline);
    return isUnused && times[0] !== undefined;
  }

  /** Returns once no removal is under way, and says whether one was. */
  private async outwaitRemoval(digest: Digest): Promise<boolean> {
    const startMs = Date.now();
    for (let wasRaised = false; ; wasRaised = true) {
      const raisedAtMs = await this.bucket.writtenAtMs(flagOf(digest));
      if (raisedAtMs === undefined) return wasRaised;
      if (Date.now() - Math.min(raisedAtMs, startMs) > ABANDONED_FLAG_MS) {
        await this.bucket.remove(flagOf(digest));
        return true;
      }
      await sleep(FLAG_POLL_MS);
    }
  }
}

/** An upload needs its key first. The file has no name, so not even a crash leaves it behind. */
async function spooled(
  bytes: AsyncIterable<Uint8Array>,
  use: (bytes: AsyncIterable<Uint8Array>) => Promise<void>,
): Promise<void> {
  const path = join(tmpdir(), `slotpool-blob-${randomUUID()}`);
  try {
    const file = await open(path, "wx+", 0o600);
    try {
      await rm(path);
      await writeFile(file, bytes);
      await use(file.createReadStream({ start: 0 }));
    } finally {
      await file.close();
    }
  } catch (error) {
    if (error instanceof SlotpoolError) throw error;
    const message = `Cannot keep a blob in ${tmpdir()} (${messageOf(error)}). Make room, or set TMPDIR.`;
    throw new SlotpoolError("store_failed", message, { cause: error });
  }
}
