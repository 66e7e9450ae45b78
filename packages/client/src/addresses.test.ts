import { getEventListeners, once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { splitUrls } from "./addresses.ts";
import { type Call, callJson, callStream, type Peer } from "./http.ts";

type Answer = (reply: ServerResponse) => unknown;

interface Daemon {
  url: string;
  answer: Answer;
  health: Answer;
  bodies: string[];
  probes: number;
}

const GET = { method: "GET", path: "/v1/thing" } as const;
const fine: Answer = (reply) => reply.end("true");
const silence: Answer = () => {};
const hangUp: Answer = (reply) => reply.destroy();
const refuse =
  (status: number, code: string): Answer =>
  (reply) =>
    reply.writeHead(status).end(JSON.stringify({ error: { code, message: `It is ${code}.` } }));

let daemons = 0;

async function serve(answer: Answer, health: Answer = fine): Promise<Daemon> {
  const server = createServer(async (request, reply) => {
    if (request.url?.endsWith("/health")) {
      daemon.probes++;
      daemon.health(reply);
    } else {
      daemon.bodies.push(await text(request).catch(() => "cut"));
      daemon.answer(reply);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  // The path keeps a port that is used again from inheriting another test's choice.
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/${daemons++}`;
  const daemon: Daemon = { url, answer, health, bodies: [], probes: 0 };
  return daemon;
}

/** A new peer each time, with no patience. */
const peerOf = (list: Daemon[]): Peer => ({
  name: "the scheduler",
  url: list.map(({ url }) => url).join(","),
  apiKey: "key",
  unreachable: "scheduler_unreachable",
  patienceMs: 0,
});
const ask = (list: Daemon[], call: Partial<Call> = {}): Promise<boolean> =>
  callJson(peerOf(list), { ...GET, timeoutMs: 0, ...call }, z.boolean());
const callsTo = (list: Daemon[]): number[] => list.map(({ bodies }) => bodies.length);

test.each<[string, Answer]>([
  ["hangs up", hangUp],
  ["has lost its Redis", refuse(503, "scheduler_unreachable")],
  ["is some other server", (reply) => reply.writeHead(404).end()],
])("moves on from a URL that %s, and later peers stay with the next", async (_name, failure) => {
  const first = await serve(failure);
  const list = [first, await serve(fine), await serve(fine)];
  await ask(list, { method: "PUT", stream: async () => Readable.from([Buffer.from("whole")]) });
  first.answer = fine;
  await ask(list);
  expect(list.map(({ bodies }) => bodies)).toEqual([["whole"], ["whole", ""], []]);
});

test("calls that fail together move the choice only once", async () => {
  const list = [await serve(hangUp), await serve(fine), await serve(fine)];
  await Promise.all([ask(list), ask(list), ask(list)]);
  expect(callsTo(list)).toEqual([3, 3, 0]);
});

test("tries every URL once, names each failure, and comes back to the first", async () => {
  const first = await serve(hangUp);
  const list = [first, await serve(refuse(503, "store_failed"))];
  const error = await ask(list).catch((error) => error);
  expect(error.code).toBe("store_failed");
  expect(error.message).toMatch(new RegExp(`${first.url} .* It is store_failed`));
  first.answer = fine;
  await ask(list);
  expect(callsTo(list)).toEqual([2, 1]);
});

test.each([
  [429, "busy"],
  [409, "conflict"],
])("takes HTTP %i as the whole pool's answer", async (status, code) => {
  const list = [await serve(refuse(status, code)), await serve(fine)];
  await expect(ask(list)).rejects.toMatchObject({ code });
  expect(callsTo(list)).toEqual([1, 0]);
});

test("leaves silent URLs in mid-call, straight for one that answers", async () => {
  const list = [await serve(silence, silence), await serve(silence, silence), await serve(fine)];
  await Promise.all([ask(list), ask(list, { query: { waitMs: 60_000 } })]);
  await ask(list);
  expect(callsTo(list)).toEqual([2, 0, 3]);
});

test("waits out a long poll, and a silence with nowhere better to go", async () => {
  const held: ServerResponse[] = [];
  const hold: Answer = (reply) => held.push(reply);
  const [polled, slow] = [await serve(hold), await serve(hold, silence)];
  const away = await serve(hangUp, hangUp);
  const calls = Promise.all([ask([polled, away]), ask([slow, away])]);
  await expect.poll(() => Math.min(polled.probes, slow.probes)).toBeGreaterThan(1);
  held.forEach(fine);
  expect(await calls).toEqual([true, true]);
  expect(callsTo([polled, slow, away])).toEqual([1, 1, 0]);
});

test("leaves a URL that passes probes, but whose callers give up on it", async () => {
  const list = [await serve(silence), await serve(fine)];
  await expect.poll(() => ask(list, { signal: AbortSignal.timeout(300) })).toBe(true);
});

test("the caller's signal ends a streamed reply, and keeps no listener", async () => {
  const daemon = await serve(fine);
  const list = [daemon, await serve(fine)];
  const controller = new AbortController();
  const { signal } = controller;
  await ask(list, { signal });
  await expect.poll(() => getEventListeners(signal, "abort")).toEqual([]);
  daemon.answer = (reply) => reply.write("some");
  const read = text(await callStream(peerOf(list), { ...GET, signal }));
  controller.abort(new Error("Enough."));
  await expect(read).rejects.toThrow("Enough.");
});

test("splits a list, without blanks or repeats", () => {
  expect(splitUrls("http://a:1, https://b/x,http://a:1")).toEqual(["http://a:1", "https://b/x"]);
});

test.each([
  ["http://a:1,", '"" cannot be'],
  ["http://a:1,b:2", '"b:2" cannot be'],
  ["http://a/ http://b/", "joined by commas"],
  ["http://me:sec,ret@a", "a password"],
  ["me:secret@a", '"a" cannot be'],
  ["http://a?key=secret", "a query"],
  [Array.from({ length: 17 }, (_, port) => `http://a:${port}`).join(), "at most 16"],
])("refuses the list %s", (list, words) => {
  expect(() => splitUrls(list)).toThrow(words);
  expect(() => splitUrls(list)).not.toThrow(/sec,?ret/);
});
