import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import Docker from "dockerode";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../../../../test/support/temp.ts";
import { bulkGet } from "./bulk-get.ts";
import { ReplyReader } from "./reply-reader.ts";

async function get(listener: RequestListener): Promise<Readable> {
  const socketPath = join(tempDir(), "http");
  const server = createServer(listener).listen(socketPath);
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  return (await bulkGet(new Docker({ socketPath }), "/", new AbortController().signal)) as Readable;
}

test("a large body arrives unchanged, and a reader that lags holds the sender up", async () => {
  const chunks = Array.from({ length: 400 }, (_, index) => randomBytes(1 + 251 * index));
  let isSent = false;
  const body = await get((_, response) => {
    for (const chunk of chunks) response.write(chunk);
    response.end(() => {
      isSent = true;
    });
  });
  await sleep(100);
  expect(isSent).toBe(false);
  expect((await buffer(body)).equals(Buffer.concat(chunks))).toBe(true);
});

test("a body of a stated length arrives, and a refusal or no answer gives nothing", async () => {
  expect(await text(await get((_, response) => response.end("short")))).toBe("short");
  expect(await get((_, response) => response.writeHead(404).end("no"))).toBeUndefined();
  expect(await get((_, response) => response.destroy())).toBeUndefined();
});

test.each([{}, { "content-length": 9 }])("a body that is cut short fails: %j", async (headers) => {
  const body = await get((_, response) => {
    response.writeHead(200, headers).write("half", () => response.destroy());
  });
  await expect(text(body)).rejects.toThrow("hung up");
});

test("a reply may be split anywhere", () => {
  const whole =
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\na\r\n\r\nA\r\n0123456789\r\n0\r\n\r\n";
  for (let at = 0; at <= whole.length; at++) {
    const reader = new ReplyReader();
    const parts = [whole.slice(0, at), whole.slice(at)].map((part) => Buffer.from(part));
    const body = parts.map((part) => part.toString("utf8", 0, reader.read(part))).join("");
    expect([body, reader.isComplete]).toEqual(["a\r\n0123456789", true]);
  }
});
