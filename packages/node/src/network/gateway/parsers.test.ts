import { once } from "node:events";
import { Duplex, PassThrough } from "node:stream";
import { connect } from "node:tls";
import fc from "fast-check";
import { expect, test } from "vitest";
import { peekServerName, serverNameOf } from "./client-hello.ts";
import { answerQuery } from "./dns.ts";

async function helloFor(servername: string): Promise<Buffer> {
  const sent = new PassThrough();
  const socket = Duplex.from({ readable: new PassThrough(), writable: sent });
  const client = connect({ socket, servername }).on("error", () => {});
  const [hello] = await once(sent, "data");
  client.destroy();
  return hello;
}

test("finds the name in a TLS greeting only once it is whole, in one record or two", async () => {
  const hello = await helloFor("Allowed.test");
  const record = (body: Buffer) =>
    Buffer.concat([Buffer.from([22, 3, 1, body.length >> 8, body.length & 255]), body]);
  const split = Buffer.concat([record(hello.subarray(5, 7)), record(hello.subarray(7))]);
  for (const bytes of [hello, split]) {
    expect(serverNameOf(bytes)).toBe("allowed.test");
    for (let end = 0; end < bytes.length; end += 1) {
      expect(serverNameOf(bytes.subarray(0, end))).toBeUndefined();
    }
  }
});

test("cuts a client that names no server, speaks no TLS, or never ends its greeting", async () => {
  const endless = Buffer.concat([Buffer.from("160301ffff01ffffff", "hex"), Buffer.alloc(40_000)]);
  for (const bytes of [await helloFor(""), Buffer.from("GET / HTTP/1.1\r\n"), endless]) {
    const client = new PassThrough();
    const name = peekServerName(client).catch(() => "refused");
    client.write(bytes);
    await new Promise(setImmediate);
    expect(client.destroyed).toBe(true);
    expect(await name).toBe("refused");
  }
});

test("no datagram makes the name server throw, or answer with much more than it was sent", () => {
  const header = Buffer.from("000101000001000000000000", "hex");
  const rest = fc.uint8Array({ max: 5, maxLength: 400, size: "max" });
  const property = fc.property(fc.nat(12), rest, (cut, bytes) => {
    const query = Buffer.concat([header.subarray(0, Math.min(12, 6 + cut)), bytes]);
    expect(answerQuery(query, () => true)?.length ?? 0).toBeLessThanOrEqual(query.length + 16);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
