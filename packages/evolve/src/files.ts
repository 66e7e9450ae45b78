// A run's own files are small and written between rollouts, so these calls are synchronous.
import {
  closeSync,
  cpSync,
  fsyncSync,
  lstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { byCodePoint, isObject, sha256 } from "./python/values.ts";

function flush(path: string): void {
  const file = openSync(path, "r");
  try {
    fsyncSync(file);
  } finally {
    closeSync(file);
  }
}

/** After a kill or a power cut, the file is the old one or the new one. */
export function writeAtomically(path: string, text: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.partial`, text);
  flush(`${path}.partial`);
  renameSync(`${path}.partial`, path);
}

/** With sorted keys, as in SEAGym's files. */
export function jsonText(value: unknown, indent?: number): string {
  const sorted = (_key: string, item: unknown): unknown =>
    isObject(item)
      ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => byCodePoint(a, b)))
      : item;
  return `${JSON.stringify(value, sorted, indent)}\n`;
}

export function writeJson(path: string, value: unknown): void {
  writeAtomically(path, jsonText(value, 2));
}

/** The sorted, relative paths of all but the folders. Links are not followed. */
export function listFiles(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true })
    .flatMap((entry) =>
      entry.isDirectory()
        ? listFiles(join(folder, entry.name)).map((name) => `${entry.name}/${name}`)
        : [entry.name],
    )
    .sort(byCodePoint);
}

/** Makes `to` a copy of `from`. A kill can leave a part, so a caller records it only afterwards. */
export function replaceFolder(from: string, to: string): void {
  rmSync(to, { recursive: true, force: true });
  cpSync(from, to, { recursive: true, verbatimSymlinks: true });
  for (const path of listFiles(to).map((name) => join(to, name))) {
    if (lstatSync(path).isFile()) flush(path);
  }
}

/** Of the files' names and contents. */
export function folderDigest(folder: string): string {
  const contentOf = (path: string): Buffer | string =>
    lstatSync(path).isSymbolicLink() ? readlinkSync(path) : readFileSync(path);
  return sha256(
    jsonText(listFiles(folder).map((name) => [name, sha256(contentOf(join(folder, name)))])),
  );
}

/** One harmless part of a path. A name that had to change gets a hash, to stay its own. */
export function fileName(name: string): string {
  const plain = name.replace(/[^\w.-]|^[.-]/g, "_").slice(0, 80);
  return plain === name ? name : `${plain}-${sha256(name).slice(0, 8)}`;
}
