import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { batched } from "./batcher.ts";

test("bytes arrive unchanged in fewer chunks, and a reader that lags holds the source up", async () => {
  const chunks = Array.from({ length: 400 }, () => randomBytes(50_000));
  let taken = 0;
  function* source() {
    while (taken < chunks.length) yield chunks[taken++];
  }
  const output = batched(Readable.from(source(), { objectMode: false }));
  await sleep(50);
  expect(taken).toBeLessThan(100);
  const batches = await output.toArray();
  expect(batches.length).toBeLessThan(200);
  expect(Buffer.concat(batches).equals(Buffer.concat(chunks))).toBe(true);
});

test("a few bytes do not wait for more, and a failure passes both ways", async () => {
  const source = new PassThrough();
  const output = batched(source);
  source.write("few");
  expect(String(await once(output, "data"))).toBe("few");
  source.destroy(new Error("cut"));
  await expect(output.toArray()).rejects.toThrow("cut");

  const unread = new PassThrough();
  batched(unread).destroy();
  await expect.poll(() => unread.destroyed).toBe(true);
});
