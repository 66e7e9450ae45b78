import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { nodeForTest, run, tarOf } from "../../../../test/support/node.ts";

test("an upload may outlast the stall limit while it moves, and a stalled source is not the sandbox's fault", async () => {
  const host = await nodeForTest();
  const [patient, starved] = [await host.start(), await host.start()];
  const tar = await buffer(tarOf([{ name: "file", content: "x".repeat(4096) }]));
  async function* slowly() {
    for (const from of [0, 1024]) {
      yield tar.subarray(from, from + 1024);
      await sleep(65_000);
    }
    yield tar.subarray(2048);
  }
  const stalling = new Readable({ read() {} });
  stalling.push(tar.subarray(0, 1024));

  await Promise.all([
    patient.upload("/in", async () => Readable.from(slowly())),
    expect(starved.upload("/in", async () => stalling)).rejects.toMatchObject({
      code: "store_failed",
    }),
  ]);
  expect((await run(patient, "wc -c </in/file")).stdout).toBe("4096\n");
  expect((await run(starved, "true")).exitCode).toBe(0);
}, 300_000);
