import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pack } from "tar-stream";
import { expect, test } from "vitest";
import { forDownload, repack } from "./archives.ts";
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
  await expect(buffer(repack(source, forDownload, bounds))).rejects.toThrow(message);
});
