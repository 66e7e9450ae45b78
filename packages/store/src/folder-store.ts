import { createHash } from "node:crypto";
import { mkdir, open, readFile, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pipeline, type Readable, Transform } from "node:stream";
import { Digest, messageOf, SlotpoolError } from "@slotpool/protocol";
import { createFile, ifPresent, removeAbandonedDrafts } from "./durable-files.ts";
import type { Blobs, Records, Store } from "./store.ts";

const FORMAT_VERSION = "1";
const RECORD_KEY = /^[A-Za-z0-9][\w.-]*(\/[A-Za-z0-9][\w.-]*)*$/;

/** Opens the store in a folder, creating it if need be. Several processes may share it. */
export async function openFolderStore(folder: string): Promise<Store> {
  const root = resolve(folder);
  await guarded(root, async () => {
    await mkdir(draftsOf(root), { recursive: true });
    await checkFormat(root);
    await removeAbandonedDrafts(draftsOf(root));
  });
  return { blobs: folderBlobs(root), records: folderRecords(root) };
}

const draftsOf = (root: string): string => join(root, "drafts");

async function checkFormat(root: string): Promise<void> {
  const path = join(root, "format-version");
  await createFile(draftsOf(root), `${FORMAT_VERSION}\n`, () => path);
  const found = (await readFile(path, "utf8")).trim();
  if (found !== FORMAT_VERSION) {
    throw new SlotpoolError(
      "invalid_config",
      `${path} says format "${found.slice(0, 20)}", and this slotpool reads format ` +
        `${FORMAT_VERSION}. Upgrade slotpool, or give it another data folder.`,
    );
  }
}

function folderBlobs(root: string): Blobs {
  const pathOf = (digest: Digest): string => {
    if (!Digest.safeParse(digest).success) {
      throw new SlotpoolError("invalid_request", "A digest is a SHA-256 in lower-case hex.");
    }
    return join(root, "blobs", digest.slice(0, 2), digest);
  };
  return {
    has: (digest) => guarded(root, async () => !!(await ifPresent(stat(pathOf(digest))))),
    open: (digest, signal) =>
      guarded(root, async () => {
        const file = await ifPresent(open(pathOf(digest), "r"));
        if (!file) throw new SlotpoolError("not_found", `There is no blob ${digest}.`);
        return verified(file.createReadStream({ signal }), digest, pathOf(digest));
      }),
    put: (bytes, expected) => putBlob(root, bytes, expected, pathOf),
  };
}

async function putBlob(
  root: string,
  bytes: AsyncIterable<Uint8Array>,
  expected: Digest | undefined,
  pathOf: (digest: Digest) => string,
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
    await guarded(root, () => createFile(draftsOf(root), hashed(), () => pathOf(digest)));
  } catch (error) {
    // The source's failure is the caller's own, not the store's.
    throw sourceError ?? error;
  } finally {
    await chunks.return?.();
  }
  return digest;
}

/** Passes the bytes on, and fails in place of ending if the disk has changed them. */
function verified(bytes: Readable, digest: Digest, path: string): Readable {
  const hash = createHash("sha256");
  const checker = new Transform({
    transform(chunk: Buffer, _encoding, done): void {
      hash.update(chunk);
      done(null, chunk);
    },
    flush(done): void {
      const message = `The blob ${path} is damaged. Remove it, so that it can be stored again.`;
      done(hash.digest("hex") === digest ? null : new SlotpoolError("store_failed", message));
    },
  });
  return pipeline(bytes, checker, () => {});
}

function folderRecords(root: string): Records {
  const pathOf = (key: string): string => {
    if (!RECORD_KEY.test(key)) {
      throw new SlotpoolError("invalid_request", `"${key}" cannot be the key of a record.`);
    }
    // Keys that differ in case must stay apart on file systems that ignore it.
    const name = key.replace(/[A-Z]/g, (letter) => `+${letter.toLowerCase()}`);
    return join(root, "records", name);
  };
  return {
    create: (key, text) => guarded(root, () => createFile(draftsOf(root), text, () => pathOf(key))),
    read: (key) => guarded(root, () => ifPresent(readFile(pathOf(key), "utf8"))),
  };
}

async function guarded<T>(root: string, operation: () => Promise<T>): Promise<T> {
  try {
    return await operation();
  } catch (error) {
    if (error instanceof SlotpoolError) throw error;
    throw new SlotpoolError(
      "store_failed",
      `Cannot use the store in ${root} (${messageOf(error)}). Check its space and permissions.`,
      { cause: error },
    );
  }
}
