import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../../test/support/temp.ts";
import { openFolderStore } from "./folder-store.ts";

const bytes = (...parts: string[]): Readable => Readable.from(parts.map((p) => Buffer.from(p)));
const sha256 = (content: string): string => createHash("sha256").update(content).digest("hex");

test.each([[["hello ", "world"]], [[]]])("keeps %j under its SHA-256", async (parts) => {
  const folder = tempDir();
  const { blobs } = await openFolderStore(folder);
  const digest = sha256(parts.join(""));
  expect(await blobs.has(digest)).toBe(false);
  const puts = [blobs.put(bytes(...parts)), blobs.put(bytes(...parts))];
  expect(await Promise.all(puts)).toEqual([digest, digest]);
  const reopened = await openFolderStore(folder);
  expect(await text(await reopened.blobs.open(digest))).toBe(parts.join(""));
  expect(await readdir(join(folder, "drafts"))).toEqual([]);
});

test("stores nothing of a blob whose digest is wrong or whose source fails", async () => {
  const folder = tempDir();
  const { blobs } = await openFolderStore(folder);
  async function* cut(): AsyncIterable<Buffer> {
    yield Buffer.from("half");
    throw new Error("cut");
  }
  await expect(blobs.put(bytes("a"), sha256("b"))).rejects.toThrow(sha256("a"));
  await expect(blobs.put(cut())).rejects.toThrow(/^cut$/);
  await expect(blobs.put(createReadStream(join(folder, "missing")))).rejects.toThrow("ENOENT");
  expect(await readdir(folder, { recursive: true })).toEqual(["drafts", "format-version"]);
});

test("names an unknown, malformed or damaged blob", async () => {
  const folder = tempDir();
  const { blobs } = await openFolderStore(folder);
  await expect(blobs.open(sha256("x"))).rejects.toMatchObject({ code: "not_found" });
  await expect(blobs.open("../format-version")).rejects.toMatchObject({ code: "invalid_request" });
  const digest = await blobs.put(bytes("good"));
  await writeFile(join(folder, "blobs", digest.slice(0, 2), digest), "rotten");
  await expect(text(await blobs.open(digest))).rejects.toThrow(/is damaged/);
});

test("lets exactly one of many writers create a record", async () => {
  const { records } = await openFolderStore(tempDir());
  expect(await records.read("runs/A/0.json")).toBeUndefined();
  const texts = ["a", "b", "c", "d", "e"];
  const created = await Promise.all(texts.map((each) => records.create("runs/A/0.json", each)));
  expect(created.filter(Boolean)).toHaveLength(1);
  expect(await records.read("runs/A/0.json")).toBe(texts[created.indexOf(true)]);
  await expect(records.create("runs/../../x", "")).rejects.toThrow(/cannot be the key/);
});

test("refuses a folder of another format, and a path that is a file", async () => {
  const folder = writeTree(tempDir(), { "format-version": "2\n" });
  await expect(openFolderStore(folder)).rejects.toThrow(/format "2"/);
  await expect(openFolderStore(join(folder, "format-version"))).rejects.toMatchObject({
    code: "store_failed",
  });
});

test("removes old drafts, but not those that another process may be writing", async () => {
  const folder = writeTree(tempDir(), { "drafts/old": "", "drafts/new": "" });
  await utimes(join(folder, "drafts/old"), 0, 0);
  await openFolderStore(folder);
  expect(await readdir(join(folder, "drafts"))).toEqual(["new"]);
});

test("lists and removes records and blobs, and leaves no empty folder", async () => {
  const folder = tempDir();
  const { blobs, records } = await openFolderStore(folder);
  await records.create("runs/A/results/0.json", "");
  const digest = await blobs.put(bytes("a"));
  const [record] = await Readable.from(records.list("runs/A")).toArray();
  const [blob] = await Readable.from(blobs.list()).toArray();
  await records.remove(record.key);
  expect(await blobs.removeIfUnusedSince(digest, blob.usedAtMs)).toBe(false);
  expect(await blobs.removeIfUnusedSince(digest, blob.usedAtMs + 1)).toBe(true);
  const left = await readdir(folder, { recursive: true });
  expect(left.sort()).toEqual(["blobs", "drafts", "format-version", "records"]);
});
