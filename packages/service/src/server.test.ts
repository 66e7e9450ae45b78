import { Agent, request } from "node:http";
import { DEVELOPMENT_KEY, SlotpoolError } from "@slotpool/protocol";
import { pino } from "pino";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { createMetrics } from "./metrics.ts";
import { callerSignal, connectionSignal, createServer, listen, type Server } from "./server.ts";

const KEY = "the-secret-key";
const headers = { "x-api-key": KEY };
const ANY_PORT = { host: "127.0.0.1", port: 0 };

async function serve(host = "127.0.0.1", apiKey = KEY): Promise<{ app: Server; log: string[] }> {
  const log: string[] = [];
  const logger = pino({}, { write: (line) => void log.push(line) });
  const metrics = createMetrics();
  const app = await createServer({
    title: "t",
    listen: { host, port: 0 },
    apiKey,
    logger,
    metrics,
  });
  onTestFinished(() => app.close());
  return { app, log };
}

describe("the key", () => {
  test.each([
    [{ "x-api-key": KEY }, 200],
    [{ authorization: `Bearer ${KEY}` }, 200],
    [{}, 401],
    [{ "x-api-key": "" }, 401],
    [{ "x-api-key": `${KEY}x` }, 401],
    [{ "x-api-key": DEVELOPMENT_KEY }, 401],
  ])("%j gets %i", async (headers, status) => {
    const { app } = await serve();
    expect((await app.inject({ url: "/metrics", headers })).statusCode).toBe(status);
  });

  test("is not needed for /health, and is for everything else", async () => {
    const { app } = await serve();
    expect((await app.inject("/health")).json()).toEqual({ status: "ok" });
    for (const url of ["/v1/openapi.json", "/nowhere", "/health/more", "/metrics?a=/health"]) {
      expect((await app.inject(url)).json().error.code).toBe("unauthorized");
    }
  });

  test.each(["0.0.0.0", "::", "192.0.2.1"])("must be the operator's own on %s", async (host) => {
    await expect(serve(host, DEVELOPMENT_KEY)).rejects.toMatchObject({
      code: "invalid_config",
      message: expect.stringContaining("SLOTPOOL_API_KEY"),
    });
    await expect(serve(host, KEY)).resolves.toBeDefined();
  });

  test("may be the development key on loopback, but never empty", async () => {
    await expect(serve("127.0.0.1", DEVELOPMENT_KEY)).resolves.toBeDefined();
    await expect(serve("127.0.0.1", "")).rejects.toMatchObject({ code: "invalid_config" });
  });
});

describe("error replies", () => {
  test("carry the cause, its status and its log", async () => {
    const { app } = await serve();
    app.get("/fail", () => {
      throw new SlotpoolError("image_build_failed", "No good.", { log: "step 1" });
    });
    const reply = await app.inject({ url: "/fail", headers });
    expect(reply.statusCode).toBe(422);
    expect(reply.json()).toEqual({
      error: { code: "image_build_failed", message: "No good.", log: "step 1" },
    });
  });

  test("tell a caller who is refused as busy when to come back", async () => {
    const { app } = await serve();
    app.get("/fail", () => {
      throw new SlotpoolError("busy", "Full.");
    });
    const reply = await app.inject({ url: "/fail", headers });
    expect([reply.statusCode, reply.headers["retry-after"]]).toEqual([429, "1"]);
  });

  test("keep a bug's details in the log, and the key out of it", async () => {
    const { app, log } = await serve();
    app.get("/fail", () => {
      throw new Error("private detail");
    });
    const reply = await app.inject({ url: "/fail", headers });
    expect([reply.statusCode, reply.json().error.code]).toEqual([500, "internal"]);
    expect(reply.body).not.toContain("private detail");
    expect(log.join()).toContain("private detail");
    expect(log.join()).not.toContain(KEY);
  });

  test.each([
    ["/count", '{"count":"many"}', "invalid_request", "count"],
    ["/count", "{", "invalid_request", "JSON"],
    ["/count", `{"count":${"1".repeat(100)}}`, "too_large", "64 bytes"],
    ["/nowhere?a=1", "{}", "not_found", "no route POST /nowhere."],
  ])("name what is wrong with POST %s %s", async (url, body, code, words) => {
    const { app } = await serve();
    app.post("/count", { bodyLimit: 64, schema: { body: z.object({ count: z.int() }) } }, () => 1);
    const json = { ...headers, "content-type": "application/json" };
    const reply = await app.inject({ method: "POST", url, body, headers: json });
    expect(reply.json().error).toEqual({ code, message: expect.stringContaining(words) });
  });
});

test("listening names the port that was taken, or the address that is in use", async () => {
  const url = await listen((await serve()).app, ANY_PORT);
  expect((await fetch(`${url}/health`)).status).toBe(200);
  const port = Number(new URL(url).port);
  await expect(listen((await serve()).app, { ...ANY_PORT, port })).rejects.toMatchObject({
    code: "invalid_config",
    message: expect.stringContaining(`Cannot listen on 127.0.0.1:${port}`),
  });
});

test("a reply holds only what its schema names, and one that breaks it is a bug", async () => {
  const { app } = await serve();
  const schema = { response: { 200: z.object({ count: z.int() }) } };
  app.get("/more", { schema }, () => ({ count: 1, secret: "x" }));
  app.get("/wrong", { schema }, () => ({ count: 1.5 }));
  expect((await app.inject({ url: "/more", headers })).json()).toEqual({ count: 1 });
  expect((await app.inject({ url: "/wrong", headers })).json().error.code).toBe("internal");
});

test("a connection's requests share a signal, which aborts when it closes", async () => {
  const { app } = await serve();
  const signals: AbortSignal[] = [];
  app.get("/signal", async (request) => signals.push(connectionSignal(request)));
  const url = await listen(app, ANY_PORT);
  const [kept, closed] = [1, 2].map(() => new Agent({ keepAlive: true, maxSockets: 1 }));
  for (const agent of [closed, closed, kept]) {
    await new Promise((resolve) =>
      request(`${url}/signal`, { agent, headers }, (reply) =>
        reply.resume().on("end", resolve),
      ).end(),
    );
  }
  expect(new Set(signals).size).toBe(2);
  closed?.destroy();
  await expect.poll(() => signals.map(({ aborted }) => aborted)).toEqual([true, true, false]);
});

test("the caller's signal aborts when the caller hangs up, and only then", async () => {
  const { app } = await serve();
  const signals: AbortSignal[] = [];
  app.post("/quick", async (_request, reply) => signals.push(callerSignal(reply)));
  app.get("/slow", (_request, reply) => void signals.push(callerSignal(reply)));
  const url = await listen(app, ANY_PORT);

  await (await fetch(`${url}/quick`, { method: "POST", headers, body: "text" })).text();
  const slow = request(`${url}/slow`, { headers }).on("error", () => {});
  slow.end();
  await expect.poll(() => signals.length).toBe(2);
  slow.destroy();
  await expect.poll(() => signals.map((signal) => signal.aborted)).toEqual([false, true]);
});
