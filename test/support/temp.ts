import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll } from "vitest";

const folders: string[] = [];

// Registered on import, before the test file's own hooks, so it runs after all of them.
afterAll(() => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** An empty folder, removed after the test file. Its path has no links in it, also on macOS. */
export function tempDir(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "slotpool-")));
  folders.push(folder);
  return folder;
}

/** Writes files by their relative paths, making folders as needed, and returns `folder`. */
export function writeTree(folder: string, files: Record<string, string | Uint8Array>): string {
  for (const [name, content] of Object.entries(files)) {
    const path = join(folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
  }
  return folder;
}
