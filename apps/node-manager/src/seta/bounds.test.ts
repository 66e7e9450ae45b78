import { posix } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { pack } from "tar-stream";
import { expect, test } from "vitest";
import { forDownload, forUpload, repack } from "./archives.ts";
import { Replays } from "./replays.ts";

test("past its bound on output, a request_id is still not run again", async () => {
  const replays = new Replays(undefined, { entries: 10, chars: 5 });
  const echo = (sessionId: string, requestId: string, stdout: string) =>
    replays.once(sessionId, requestId, async () => ({ stdout, stderr: null, return_code: 0 }));
  await echo("s", "old", "1234");
  await echo("s", "new", "5678");
  expect(await echo("s", "old", "again")).toMatchObject({ stdout: "", return_code: -1 });
  expect(await echo("s", "new", "again")).toMatchObject({ stdout: "5678" });
  expect(await echo("another", "new", "own")).toMatchObject({ stdout: "own" });
});

test.each([
  [{ bytes: 100_000, entries: 10 }, "over 100000 bytes"],
  [{ bytes: 1_000_000, entries: 2 }, "over 2 entries"],
])("an archive past %j fails", async (bounds, message) => {
  const archive = pack();
  for (const name of ["a", "b", "c"]) archive.entry({ name }, Buffer.alloc(80_000));
  archive.finalize();
  const bytes = await buffer(Readable.from(archive));
  const source = Readable.from([bytes.subarray(0, 50_000), bytes.subarray(50_000)]);
  await expect(buffer(repack(source, forDownload(), bounds))).rejects.toThrow(message);
});

const file = (name) => ({ name, type: "file", mode: 0o644 });
const symlink = (name, linkname) => ({ name, type: "symlink", linkname });
const hardLink = (name, linkname) => ({ name, type: "link", linkname });

test.each([
  ["goes up", [file("a/../../out")], "leads out"],
  ["is absolute", [file("/out")], "leads out"],
  ["is behind a link", [symlink("a", "/etc"), file("./a//out")], "leads out"],
  ["is behind a link's twin", [symlink("a", ".."), hardLink("b", "a"), file("b/c")], "leads out"],
  ["is a twin of what is outside", [hardLink("a", "../out")], "leads out"],
  ["is a twin of what is behind a link", [symlink("a", "/"), hardLink("b", "a/c")], "leads out"],
  ["is a device", [{ name: "a", type: "block-device" }], "no file, folder or link"],
  ["has an endless name", [file("a".repeat(5000))], "over 4096 characters"],
])("an upload with a member that %s is refused", (_name, headers, message) => {
  expect(() => headers.map(forUpload())).toThrow(message);
});

test("a download holds only files inside it, and twins of those", () => {
  const path = fc
    .array(fc.constantFrom("a", "b", ".", "..", ""), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join("/"));
  const member = fc
    .tuple(fc.constantFrom(file, symlink, hardLink), path, path)
    .map(([make, name, linkname]) => make(name, linkname));
  let twins = 0;
  const property = fc.property(fc.array(member), (headers) => {
    const rule = forDownload();
    const names = [];
    for (const header of headers) {
      let kept: ReturnType<typeof rule>;
      try {
        kept = rule(header);
      } catch (error) {
        return void expect(String(error)).toContain("leads out");
      }
      if (!kept) continue;
      expect(`${posix.resolve("/target", kept.name)}/`).toMatch(/^\/target\//);
      if (kept.type !== "file") {
        expect([kept.type, names.includes(kept.linkname)]).toEqual(["link", true]);
        twins++;
      }
      names.push(kept.name);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
  expect(twins).toBeGreaterThan(0);
});
