import { randomBytes } from "node:crypto";
import { chmod, lstat, mkdir, readdir, readFile, rm, stat, symlink } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { pack } from "tar-stream";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../../test/support/temp.ts";
import { packFolder, unpackFolder } from "./archive.ts";

type Header = Parameters<ReturnType<typeof pack>["entry"]>[0];

async function archiveOf(...headers: Header[]): Promise<Readable> {
  const tar = pack();
  for (const header of headers) tar.entry(header, header.type ? "" : "text");
  tar.finalize();
  return Readable.from([gzipSync(await buffer(tar as AsyncIterable<Buffer>))]);
}

test("carries files, folders and run bits, and leaves links out", async () => {
  const big = randomBytes(1_000_000);
  const from = writeTree(tempDir(), { "a/b/big": big, "é.sh": "true", empty: "" });
  await chmod(join(from, "é.sh"), 0o755);
  await symlink(join(from, "empty"), join(from, "link"));
  const to = join(tempDir(), "new");
  await unpackFolder(packFolder(from), to);
  expect((await readdir(to)).sort()).toEqual(["a", "empty", "é.sh"]);
  expect(big.equals(await readFile(join(to, "a/b/big")))).toBe(true);
  expect((await stat(join(to, "é.sh"))).mode & 0o100).toBe(0o100);
});

test("fails the stream of a missing folder", async () => {
  await expect(buffer(packFolder(join(tempDir(), "missing")))).rejects.toThrow("ENOENT");
});

test.each(["../out", "a/../../out"])("refuses the entry %s", async (name) => {
  const parent = tempDir();
  await expect(unpackFolder(await archiveOf({ name }), join(parent, "in"))).rejects.toThrow(
    /leads outside/,
  );
  expect(await readdir(parent)).not.toContain("out");
});

test("does not write through a link in the archive", async () => {
  const [inside, outside] = [tempDir(), tempDir()];
  const link: Header = { name: "door", type: "symlink", linkname: outside };
  await unpackFolder(await archiveOf(link, { name: "door/file" }), inside);
  expect(await readdir(outside)).toEqual([]);
});

test.each([
  [{ bytes: 100_000, entries: 10 }, /100000 bytes/],
  [{ bytes: 10_000_000, entries: 1 }, /1 entries/],
])("stops at the limits %j", async (limits, message) => {
  const from = writeTree(tempDir(), { a: Buffer.alloc(1_000_000), b: "" });
  await expect(unpackFolder(packFolder(from), tempDir(), limits)).rejects.toThrow(message);
});

test("no archive, whole or damaged, touches anything outside its folder", async () => {
  const parent = writeTree(tempDir(), { secret: "secret" });
  const path = fc
    .array(fc.constantFrom("a", "b", "secret", "..", ".", parent), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join("/"));
  const header = fc.oneof(
    fc.record({ name: path, mode: fc.constantFrom(0o644, 0o6777) }),
    fc.record({
      name: path,
      type: fc.constantFrom("directory", "symlink", "link"),
      linkname: path,
    }),
  );
  const damage = fc.option(fc.nat(200));
  const property = fc.asyncProperty(fc.array(header), damage, async (headers, at) => {
    const bytes = await buffer(await archiveOf(...headers));
    if (at !== null) bytes[at % bytes.length] ^= 1;
    const inside = join(parent, "x/y/in");
    await rm(inside, { recursive: true, force: true });
    await mkdir(inside, { recursive: true });
    await unpackFolder(Readable.from([bytes]), inside).catch((error) => {
      expect(error.code).toMatch(/^(invalid_request|store_failed)$/);
    });
    const names = await readdir(parent, { recursive: true });
    expect(names.filter((name) => !name.startsWith("x/y/in")).sort()).toEqual([
      "secret",
      "x",
      "x/y",
    ]);
    for (const name of names) {
      const stats = await lstat(join(parent, name));
      expect(stats.isDirectory() || (stats.isFile() && stats.nlink === 1)).toBe(true);
      expect(stats.mode & 0o6000).toBe(0);
    }
    expect(await readFile(join(parent, "secret"), "utf8")).toBe("secret");
  });
  await fc.assert(property, { seed: 5, numRuns: 100 });
});

test("fails on an archive that is cut short", async () => {
  const whole = await buffer(packFolder(writeTree(tempDir(), { a: randomBytes(500_000) })));
  await expect(
    unpackFolder(Readable.from([whole.subarray(0, 200_000)]), tempDir()),
  ).rejects.toThrow(/Cannot unpack/);
});
