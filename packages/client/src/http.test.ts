import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { callJson, callStream, callVoid, type Peer } from "./http.ts";

type Handler = (request: IncomingMessage, reply: ServerResponse) => unknown;

const GET = { method: "GET", path: "/v1/thing" } as const;
const PUT = { method: "PUT", path: "/v1/thing" } as const;
const Thing = z.object({ size: z.number() });

const json =
  (status: number, body: unknown, headers = {}): Handler =>
  (_request, reply) =>
    reply.writeHead(status, headers).end(JSON.stringify(body));
const thing = json(200, { size: 1 });
const hangUp: Handler = (request) => request.socket.destroy();

/** Answers each request with the next handler, and then always with the last. */
async function serve(...handlers: Handler[]): Promise<Peer & { requests: IncomingMessage[] }> {
  const requests: IncomingMessage[] = [];
  const server = createServer((request, reply) => {
    (handlers[requests.push(request) - 1] ?? handlers.at(-1))?.(request, reply);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return {
    name: "the scheduler",
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    apiKey: "the-secret-key",
    unreachable: "scheduler_unreachable",
    patienceMs: 60_000,
    requests,
  };
}

function* endless(): Generator<Buffer> {
  for (;;) yield Buffer.alloc(65_536, "x");
}

test("sends the key, the query and the body", async () => {
  let body = "";
  const peer = await serve(async (request, reply) => {
    body = await text(request);
    thing(request, reply);
  });
  const call = { ...PUT, query: { a: "b c", unset: undefined }, json: { size: 2 } };
  expect(await callJson(peer, call, Thing)).toEqual({ size: 1 });
  expect(body).toBe('{"size":2}');
  expect(peer.requests).toMatchObject([
    { url: "/v1/thing?a=b+c", headers: { "x-api-key": "the-secret-key" } },
  ]);
});

test.each<[string, Handler]>([
  ["a dropped connection", hangUp],
  ["a reply cut midway", (request, reply) => reply.write("{", () => request.socket.destroy())],
  ["a busy peer", json(429, { error: { code: "busy", message: "Full." } })],
  ["a proxy whose daemon is away", json(502, "Bad Gateway")],
])("tries again after %s", async (_name, failure) => {
  const peer = await serve(failure, thing);
  expect(await callJson(peer, GET, Thing)).toEqual({ size: 1 });
  expect(peer.requests).toHaveLength(2);
});

test.each<[string, Handler, string, string]>([
  ["a wrong key", json(401, {}), "unauthorized", "SLOTPOOL_API_KEY"],
  ["another server's error", json(404, "nope"), "scheduler_unreachable", "HTTP 404"],
  ["another server's success", json(200, "hi"), "scheduler_unreachable", "another shape"],
  [
    "an error body with no end",
    (_request, reply) => Readable.from(endless()).pipe(reply.writeHead(400)),
    "scheduler_unreachable",
    "HTTP 400",
  ],
  [
    "a Retry-After beyond the patience",
    json(429, { error: { code: "busy", message: "Full." } }, { "retry-after": "3600" }),
    "busy",
    "Full.",
  ],
])("gives up at once on %s", async (_name, failure, code, words) => {
  const peer = await serve(failure);
  const error = await callJson(peer, GET, Thing).catch((error) => error);
  expect(error).toMatchObject({ code, message: expect.stringContaining(words) });
  expect(error.message).not.toContain(peer.apiKey);
  expect(peer.requests).toHaveLength(1);
});

test("an error keeps its cause and its log", async () => {
  const error = { code: "image_pull_failed", message: "No good.", log: "layer 1" };
  await expect(callVoid(await serve(json(502, { error })), GET)).rejects.toMatchObject(error);
});

test.each<[string, Handler]>([
  ["hangs up", hangUp],
  ["stays silent", () => {}],
])("names the address of a peer that %s past the patience", async (_name, failure) => {
  const peer = await serve(failure);
  await expect(callVoid(peer, { ...GET, timeoutMs: 100, patienceMs: 0 })).rejects.toMatchObject({
    code: "scheduler_unreachable",
    message: expect.stringContaining(`Cannot reach the scheduler at ${peer.url}`),
  });
});

test.each<[string, Handler]>([
  ["a reply", () => {}],
  ["the next try", hangUp],
])("an abort ends the wait for %s, with its reason", async (_name, handler) => {
  const peer = await serve(handler);
  const controller = new AbortController();
  const outcome = callVoid(peer, { ...GET, signal: controller.signal }).catch((error) => error);
  await expect.poll(() => peer.requests.length).toBeGreaterThan(0);
  controller.abort(new Error("Enough."));
  expect(await outcome).toBe(controller.signal.reason);
});

test("an upload that is cut is closed, and sent again from its start", async () => {
  let received = "";
  const peer = await serve(
    (request) => request.once("data", () => request.socket.destroy()),
    async (request, reply) => {
      received = await text(request);
      reply.end();
    },
  );
  const cut = Readable.from(endless());
  const sources = [cut, Readable.from([Buffer.from("all of it")])];
  await callVoid(peer, { ...PUT, stream: async () => sources.shift() as Readable });
  expect([received, cut.destroyed]).toEqual(["all of it", true]);
});

test.each<[string, () => Readable, string]>([
  ["at its start", () => createReadStream(`${import.meta.filename}.missing`), "ENOENT"],
  [
    "midway",
    () =>
      Readable.from(
        (async function* () {
          yield Buffer.alloc(1024 * 1024);
          throw new Error("The disk failed.");
        })(),
      ),
    "The disk failed.",
  ],
])("an upload that cannot be read %s fails with that error, once", async (_name, open, words) => {
  const peer = await serve((request) => request.on("error", () => {}).resume());
  let opened = 0;
  const stream = async (): Promise<Readable> => {
    opened++;
    return open();
  };
  const error = await callVoid(peer, { ...PUT, stream }).catch((error) => error);
  expect([error.name, opened]).toEqual(["Error", 1]);
  expect(error.message).toContain(words);
});

test("a streamed reply that is cut fails, rather than ending early", async () => {
  const peer = await serve((_request, reply) => reply.write("some"));
  const body = await callStream(peer, GET);
  peer.requests[0]?.socket.destroy();
  await expect(text(body)).rejects.toThrow();
});

test.each([
  [{ url: "localhost:8000" }, "Give a URL"],
  [{ url: "http://" }, "Give a URL"],
  [{ apiKey: "the-secret-key\r\n" }, "line break"],
])("refuses %j without trying it", async (fault, words) => {
  const peer = await serve(thing);
  const error = await callVoid({ ...peer, ...fault }, GET).catch((error) => error);
  expect(error).toMatchObject({ code: "invalid_config", message: expect.stringContaining(words) });
  expect(error.message).not.toContain("the-secret-key");
  expect(peer.requests).toEqual([]);
});
