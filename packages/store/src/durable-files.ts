import { randomUUID } from "node:crypto";
import { link, mkdir, open, readdir, rename, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Another process may share the folder, so only drafts this old count as a crash's leftovers. */
const ABANDONED_DRAFT_MS = 86_400_000;
const MAX_PLACE_TRIES = 20;

type Content = string | AsyncIterable<Uint8Array>;

const errnoOf = (error: unknown): string | undefined =>
  (error as NodeJS.ErrnoException | undefined)?.code;

/** Resolves to undefined where the file does not exist. */
export async function ifPresent<T>(operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (errnoOf(error) === "ENOENT" || errnoOf(error) === "ENOTDIR") return undefined;
    throw error;
  }
}

/** Writes a draft, syncs it and links it into place; false if the name was taken. */
export function createFile(drafts: string, content: Content, path: string): Promise<boolean> {
  return withDraft(drafts, content, (draft) => place(path, () => linkIfAbsent(draft, path)));
}

/**
 * As `createFile`, but takes the name in any case. `pathOf` runs after the last byte, so that the
 * name may depend on the content.
 */
export function replaceFile(drafts: string, content: Content, pathOf: () => string): Promise<void> {
  return withDraft(drafts, content, (draft) => place(pathOf(), () => rename(draft, pathOf())));
}

/**
 * Removes a file unless it was modified at or after `sinceMs`. The deciding look comes after the
 * file has lost its name, when nobody can modify it any more.
 */
export async function removeIfOlder(
  drafts: string,
  path: string,
  sinceMs: number,
): Promise<boolean> {
  const before = await ifPresent(stat(path));
  if (!before || Math.round(before.mtimeMs) >= sinceMs) return false;
  const aside = join(drafts, randomUUID());
  const after = await ifPresent(rename(path, aside).then(() => stat(aside)));
  if (!after) return false;
  const old = Math.round(after.mtimeMs) < sinceMs;
  if (old) await rm(aside, { force: true });
  else await place(path, () => rename(aside, path));
  return old;
}

/** Removes `folder` and its parents below `top`, as far as they are empty. */
export async function removeEmptyFolders(folder: string, top: string): Promise<void> {
  for (let each = folder; each.length > top.length; each = dirname(each)) {
    try {
      await ifPresent(rmdir(each));
    } catch (error) {
      if (errnoOf(error) === "ENOTEMPTY" || errnoOf(error) === "EEXIST") return;
      throw error;
    }
  }
}

export async function removeAbandonedDrafts(drafts: string): Promise<void> {
  for (const name of await readdir(drafts)) {
    const draft = await ifPresent(stat(join(drafts, name)));
    if (draft && Date.now() - draft.mtimeMs > ABANDONED_DRAFT_MS) {
      await rm(join(drafts, name), { force: true });
    }
  }
}

async function withDraft<T>(
  drafts: string,
  content: Content,
  use: (draft: string) => Promise<T>,
): Promise<T> {
  const draft = join(drafts, randomUUID());
  try {
    const file = await open(draft, "wx");
    try {
      await writeFile(file, content);
      // The kernel stamps files by a clock that lags ours.
      await file.utimes(new Date(), new Date());
      await file.sync();
    } finally {
      await file.close();
    }
    return await use(draft);
  } finally {
    await rm(draft, { force: true });
  }
}

/** Makes the folder of `path`, lets `name` put a file there, and syncs the folder. */
async function place<T>(path: string, name: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      await makeFolder(dirname(path));
      const outcome = await name();
      // Also when the name was taken: its writer may not have synced it yet.
      await ifPresent(syncFolder(dirname(path)));
      return outcome;
    } catch (error) {
      // A removal nearby can take the folder away while it is still empty.
      if (errnoOf(error) !== "ENOENT" || tries === MAX_PLACE_TRIES) throw error;
    }
  }
}

async function linkIfAbsent(from: string, to: string): Promise<boolean> {
  try {
    await link(from, to);
    return true;
  } catch (error) {
    if (errnoOf(error) === "EEXIST") return false;
    throw error;
  }
}

async function makeFolder(folder: string): Promise<void> {
  const topmost = await mkdir(folder, { recursive: true });
  if (topmost === undefined) return;
  for (let made = folder; made.length >= topmost.length; made = dirname(made)) {
    await syncFolder(dirname(made));
  }
}

async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder, "r");
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}
