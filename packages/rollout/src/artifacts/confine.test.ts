import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { entriesOf, tarOf } from "../../../../test/support/node.ts";
import { filesOf } from "../grading/fetch-logs.ts";
import { Allowance, confined } from "./confine.ts";
import { exclusionOf } from "./exclusion.ts";

const SEEDED = { seed: 5, numRuns: 300 };
const path = fc
  .array(fc.constantFrom("a", "a", "a", "b", "b", "..", ".", ""), { minLength: 1, maxLength: 3 })
  .map((parts) => parts.join("/") || "/");
const entry = fc.oneof(
  fc.record({ name: path, mode: fc.constantFrom(0o644, 0o6755), content: fc.constant("x") }),
  fc.record({ name: path, type: fc.constantFrom("directory", "directory", "fifo") }),
  fc.record({ name: path, type: fc.constantFrom("symlink", "symlink", "link"), linkname: path }),
);
const archives = fc.array(entry, { maxLength: 12, size: "max" });
const keep = (entries, allowance = new Allowance()) =>
  entriesOf(confined(tarOf(entries), allowance));

/** Follows a path as the kernel would, and says whether it ever leaves the top. */
function escapes(name, links) {
  const [at, ahead] = [[], name.split("/")];
  for (let steps = 0; ahead.length > 0 && steps < 200; steps++) {
    const part = ahead.shift();
    if (part === "" || part === ".") continue;
    const target = links.get([...at, part].join("/"));
    if (target?.startsWith("/") || (part === ".." && at.pop() === undefined)) return true;
    if (target !== undefined) ahead.unshift(...target.split("/"));
    else if (part !== "..") at.push(part);
  }
  return name.startsWith("/");
}

test("nothing that is kept of an artifact leads out of it", async () => {
  const property = fc.asyncProperty(archives, async (entries) => {
    const kept = await keep(entries);
    const links = new Map(
      kept.filter(({ type }) => type === "symlink").map(({ name, linkname }) => [name, linkname]),
    );
    for (const { name, type, linkname, mode } of kept) {
      expect(escapes(type === "link" ? linkname : name, links)).toBe(false);
      expect(mode & 0o7000).toBe(0);
      expect(type).not.toBe("fifo");
    }
  });
  await fc.assert(property, SEEDED);
});

test("a link that leaves by way of another is dropped, and harmless ones are kept", async () => {
  const link = (name, linkname) => ({ name, type: "symlink", linkname });
  const kept = await keep([
    { name: "d/", type: "directory" },
    link("d/top", ".."),
    link("out", "d/top/.."),
    link("d/top/out", "../x"),
    link("in", "d/top"),
  ]);
  expect(kept.map(({ name }) => name)).toEqual(["d", "d/top", "in"]);
});

test.each([
  { bytes: 3, entries: 9 },
  { bytes: 9, entries: 1 },
])("artifacts stop at the limits %j", async (limits) => {
  const files = ["a", "b"].map((name) => ({ name, content: "xx" }));
  await expect(keep(files, new Allowance(limits))).rejects.toMatchObject({
    code: "sandbox_unusable",
    message: expect.stringContaining(`limit of ${limits.bytes} bytes`),
  });
});

test("logs get names inside their folder, however the tar is written or cut", async () => {
  const property = fc.asyncProperty(archives, fc.nat(12_000), async (entries, length) => {
    const bytes = await buffer(tarOf(entries));
    const read = await filesOf(Readable.from([bytes.subarray(0, length)])).catch((error) => {
      if (length >= bytes.length) throw error;
    });
    for (const name of read?.files.keys() ?? []) expect(escapes(name, new Map())).toBe(false);
  });
  await fc.assert(property, SEEDED);
});

test.each([
  ["*.log", "a/b.log", true],
  ["*.log", "a.logs", false],
  ["cache", "a/cache/x", true],
  ["cache", "a/caches", false],
  ["./cache/", "cache", true],
  ["./cache", "a/cache", false],
  ["a/?[0-9][!x]", "top/a/b1y", true],
  ["a/?[0-9][!x]", "a/b1x", false],
  [`${"*a".repeat(40)}b`, "a".repeat(200), false],
])("the pattern %j on %j: %j", (pattern, name, isExcluded) => {
  expect(exclusionOf([pattern])(name)).toBe(isExcluded);
});
