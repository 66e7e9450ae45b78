import { randomUUID } from "node:crypto";
import { link, mkdir, open, readdir, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";

/** Another process may share the folder, so only drafts this old count as a crash's leftovers. */
const ABANDONED_DRAFT_MS = 86_400_000;

export const errnoOf = (error: unknown): string | undefined =>
  (error as NodeJS.ErrnoException | undefined)?.code;

/** Resolves to undefined where the file does not exist. */
export async function ifPresent<T>(operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (errnoOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

/**
 * Writes a draft, syncs it and links it into place; false if the name was taken. `pathOf` runs
 * after the last byte, so that the name may depend on the content.
 */
export async function createFile(
  drafts: string,
  content: string | AsyncIterable<Uint8Array>,
  pathOf: () => string,
): Promise<boolean> {
  const draft = join(drafts, randomUUID());
  const file = await open(draft, "wx");
  try {
    await writeFile(file, content);
    const path = pathOf();
    await file.sync();
    await makeFolder(dirname(path));
    const created = await linkIfAbsent(draft, path);
    // Also when the name was taken: its writer may not have synced it yet.
    await syncFolder(dirname(path));
    return created;
  } finally {
    await file.close();
    await rm(draft, { force: true });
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
