// What only a folder has. test/store.test.ts holds what every store must do.
import { readdir, utimes } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../../test/support/temp.ts";
import { openFolderStore } from "./folder-store.ts";

const bytes = (text: string): Readable => Readable.from([Buffer.from(text)]);

test("leaves no draft and no empty folder behind", async () => {
  const folder = tempDir();
  const { blobs, records } = await openFolderStore(folder);
  await records.create("runs/A/results/0.json", "");
  await records.create("runs/A/results/0.json", "");
  const digest = await blobs.put(bytes("a"));
  await expect(blobs.put(bytes("b"), digest)).rejects.toThrow("Send them under");
  await records.remove("runs/A/results/0.json");
  await blobs.removeIfUnusedSince(digest, Number.POSITIVE_INFINITY);
  const left = await readdir(folder, { recursive: true });
  expect(left.sort()).toEqual(["blobs", "drafts", "format-version", "records"]);
});

test("creates records while removals take their folder away", async () => {
  const { records } = await openFolderStore(tempDir());
  const churn = async (key: string): Promise<void> => {
    for (let round = 0; round < 30; round++) {
      expect(await records.create(key, "")).toBe(true);
      await records.remove(key);
    }
  };
  await Promise.all(["runs/a/0", "runs/a/1", "runs/b/0"].map(churn));
});

test("refuses a path that is a file", async () => {
  const file = join(writeTree(tempDir(), { file: "" }), "file");
  await expect(openFolderStore(file)).rejects.toMatchObject({ code: "store_failed" });
});

test("removes old drafts, but not those that another process may be writing", async () => {
  const folder = writeTree(tempDir(), { "drafts/old": "", "drafts/new": "" });
  await utimes(join(folder, "drafts/old"), 0, 0);
  await openFolderStore(folder);
  expect(await readdir(join(folder, "drafts"))).toEqual(["new"]);
});
