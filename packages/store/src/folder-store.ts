import { mkdir, open, readdir, readFile, rm, stat, utimes } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { type Digest, messageOf, SlotpoolError } from "@slotpool/protocol";
import { checkedDigest, isDigest, noBlob, verified, writeHashed } from "./digests.ts";
import {
  createFile,
  ifPresent,
  removeAbandonedDrafts,
  removeEmptyFolders,
  removeIfOlder,
  replaceFile,
} from "./durable-files.ts";
import {
  type Blobs,
  checkedKey,
  checkedPrefix,
  checkFormat,
  FORMAT_VERSION,
  isRecordKey,
  type Records,
  type Store,
} from "./store.ts";

/** Opens the store in a folder, creating it if need be. Several processes may share it. */
export async function openFolderStore(folder: string): Promise<Store> {
  const root = resolve(folder);
  await guarded(root, async () => {
    await mkdir(draftsOf(root), { recursive: true });
    await removeAbandonedDrafts(draftsOf(root));
    const path = join(root, "format-version");
    // A store on a full disk must open, or nothing could read it or make room.
    const isNew = !(await ifPresent(stat(path)));
    if (isNew) await createFile(draftsOf(root), `${FORMAT_VERSION}\n`, path);
    checkFormat(await readFile(path, "utf8"), path);
  });
  return { blobs: folderBlobs(root), records: folderRecords(root) };
}

const draftsOf = (root: string): string => join(root, "drafts");

/** A blob's modification time says when it was last used. */
function folderBlobs(root: string): Blobs {
  const top = join(root, "blobs");
  const pathOf = (digest: Digest): string => join(top, checkedDigest(digest).slice(0, 2), digest);
  const has = async (digest: Digest): Promise<boolean> => !!(await ifPresent(stat(pathOf(digest))));
  return {
    has: (digest) => guarded(root, () => has(digest)),
    open: (digest, signal) =>
      guarded(root, async () => {
        const file = await ifPresent(open(pathOf(digest), "r"));
        if (!file) throw noBlob(digest);
        return verified(file.createReadStream({ signal }), digest, pathOf(digest), (error) =>
          signal?.aborted ? signal.reason : explain(root, error),
        );
      }),
    put: (bytes, expected) =>
      writeHashed(bytes, expected, (hashed, digestOf) =>
        guarded(root, () => replaceFile(draftsOf(root), hashed, () => pathOf(digestOf()))),
      ),
    touch: (digest) =>
      guarded(root, async () => {
        await ifPresent(utimes(pathOf(digest), new Date(), new Date()));
        // If it still has its name, any removal will see the new time.
        return has(digest);
      }),
    async *list() {
      for await (const { name, modifiedAtMs } of filesIn(root, top, "")) {
        const digest = name.slice("00/".length);
        if (isDigest(digest)) yield { digest, usedAtMs: modifiedAtMs };
      }
    },
    removeIfUnusedSince: (digest, sinceMs) =>
      guarded(root, async () => {
        const removed = await removeIfOlder(draftsOf(root), pathOf(digest), sinceMs);
        if (removed) await removeEmptyFolders(dirname(pathOf(digest)), top);
        return removed;
      }),
  };
}

// Keys that differ in case must stay apart on file systems that ignore it.
const nameOf = (key: string): string => key.replace(/[A-Z]/g, (big) => `+${big.toLowerCase()}`);
const keyOf = (name: string): string =>
  name.replace(/\+[a-z]/g, (two) => two.slice(1).toUpperCase());

function folderRecords(root: string): Records {
  const top = join(root, "records");
  const pathOf = (key: string): string => join(top, nameOf(checkedKey(key)));
  return {
    create: (key, text) => guarded(root, () => createFile(draftsOf(root), text, pathOf(key))),
    read: (key) => guarded(root, () => ifPresent(readFile(pathOf(key), "utf8"))),
    async *list(prefix) {
      const start = nameOf(checkedPrefix(prefix));
      for await (const { name, modifiedAtMs } of filesIn(root, top, start)) {
        if (isRecordKey(keyOf(name))) yield { key: keyOf(name), writtenAtMs: modifiedAtMs };
      }
    },
    remove: (key) =>
      guarded(root, async () => {
        await rm(pathOf(key), { force: true });
        await removeEmptyFolders(dirname(pathOf(key)), top);
      }),
  };
}

/** The files whose paths from `top` start with `start`. */
async function* filesIn(
  root: string,
  top: string,
  start: string,
): AsyncIterable<{ name: string; modifiedAtMs: number }> {
  const folder = start.slice(0, start.lastIndexOf("/") + 1);
  const children = await guarded(root, () => ifPresent(readdir(join(top, folder))));
  for (const child of children ?? []) {
    const name = folder + child;
    if (!name.startsWith(start)) continue;
    const stats = await guarded(root, () => ifPresent(stat(join(top, name))));
    if (stats?.isDirectory()) yield* filesIn(root, top, `${name}/`);
    else if (stats) yield { name, modifiedAtMs: Math.round(stats.mtimeMs) };
  }
}

async function guarded<T>(root: string, operation: () => Promise<T>): Promise<T> {
  try {
    return await operation();
  } catch (error) {
    throw explain(root, error);
  }
}

function explain(root: string, error: unknown): SlotpoolError {
  if (error instanceof SlotpoolError) return error;
  return new SlotpoolError(
    "store_failed",
    `Cannot use the store in ${root} (${messageOf(error)}). Check its space and permissions.`,
    { cause: error },
  );
}
