import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DEVELOPMENT_KEY } from "@slotpool/protocol";
import fc from "fast-check";
import { pino } from "pino";
import { Registry } from "prom-client";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { RateLimit } from "./access/rate-limit.ts";
import { readBody } from "./fastapi/fields.ts";
import { addFastApiRoutes } from "./fastapi/routes.ts";
import { checkNesting, MAX_JSON_DEPTH } from "./json-body.ts";
import { createServer } from "./server.ts";
import { readYamlFile } from "./yaml-file.ts";

async function serve(options = {}) {
  const app = await createServer({
    title: "t",
    listen: { host: "127.0.0.1", port: 0 },
    apiKey: { all: [DEVELOPMENT_KEY, "secret"] },
    logger: pino({ level: "silent" }),
    metrics: new Registry(),
    ...options,
  });
  onTestFinished(() => app.close());
  app.post("/v1/act", () => ({}));
  await addFastApiRoutes(
    app,
    () => {},
    (routes) => void routes.post("/keyless", async ({ body }) => readBody(body, {})),
  );
  return (url: string, headers = {}, body = "{}") =>
    app.inject({
      method: "POST",
      url,
      body,
      headers: { "content-type": "application/json", ...headers },
    });
}

describe("a web page", () => {
  const HOST = "127.0.0.1:8000";

  test.each([
    ["an Origin of its own", { host: HOST, origin: "https://page.example" }, 403],
    ["the Origin null", { host: HOST, origin: "null" }, 403],
    ["the Origin of another local port", { host: HOST, origin: "http://127.0.0.1:3000" }, 403],
    ["a Host that points at loopback", { host: "page.example:8000" }, 403],
    ["a Host that begins like loopback", { host: "127.0.0.1.page.example" }, 403],
    ["the daemon's own origin", { host: HOST, origin: `http://${HOST}` }, 200],
    ["no sign of a browser", { host: "[::1]:8000" }, 200],
  ])("with %s, and no secret", async (_name, headers, status) => {
    const post = await serve();
    const replies = [
      await post("/keyless", headers),
      await post("/v1/act", { ...headers, "x-api-key": DEVELOPMENT_KEY }),
      await post("/v1/act", { ...headers, "x-api-key": "secret" }),
    ];
    expect(replies.map(({ statusCode }) => statusCode)).toEqual([status, status, 200]);
  });
});

describe("JSON nesting", () => {
  const nested = (depth: number, inner = "") =>
    `{"a":${"[".repeat(depth - 1)}${inner}${"]".repeat(depth - 1)}}`;

  test.each(["/v1/act", "/keyless"])("is limited on %s, by name", async (url) => {
    const post = await serve();
    const key = { "x-api-key": "secret" };
    expect((await post(url, key, nested(MAX_JSON_DEPTH))).statusCode).toBe(200);
    const reply = await post(url, key, nested(MAX_JSON_DEPTH + 1));
    expect([reply.statusCode, reply.body]).toEqual([413, expect.stringContaining("64 levels")]);
  });

  test("is counted outside strings alone", () => {
    const text = fc.string({ unit: fc.constantFrom(...'[]{}"\\a') });
    const property = fc.property(text, (inner) => {
      checkNesting(nested(MAX_JSON_DEPTH, JSON.stringify(inner)));
      const deeper = nested(MAX_JSON_DEPTH, `${JSON.stringify(inner)},[]`);
      expect(() => checkNesting(deeper)).toThrow("64 levels");
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describe("the rate limit", () => {
  test("refuses one caller by name, and no other", async () => {
    const post = await serve({ requestsPerSecond: 0.5 });
    const flood = await Promise.all(
      [1, 2, 3].map(() => post("/v1/act", { "x-api-key": "secret" })),
    );
    const refusal = flood.find(({ statusCode }) => statusCode === 429);
    expect(refusal?.body).toContain("0.5 requests a second (--rate-limit)");
    expect((await post("/keyless")).statusCode).toBe(200);
  });

  test("allows a burst of two seconds, and then the rate", () => {
    const rate = new RateLimit(10);
    for (let count = 0; count < 20; count++) rate.spend("a", 0);
    expect(() => rate.spend("a", 0)).toThrow("10 requests a second");
    rate.spend("a", 100);
    expect(() => rate.spend("a", 100)).toThrow();
  });
});

test("a daemon's YAML file may have an alias for each node, and no bomb", async () => {
  const folder = mkdtempSync(join(tmpdir(), "slotpool-yaml-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const read = (text: string) => {
    writeFileSync(join(folder, "a.yaml"), text);
    return readYamlFile(join(folder, "a.yaml"), z.unknown(), "anything");
  };
  await read(`key: &key k\nnodes: [${Array(1000).fill("*key")}]`);
  const levels = [1, 2, 3, 4, 5, 6].map((n) => `a${n}: &a${n} [${Array(9).fill(`*a${n - 1}`)}]`);
  await expect(read(`a0: &a0 [x]\n${levels.join("\n")}`)).rejects.toThrow("limit of 10000");
  await expect(read("#".repeat(5 * 1024 * 1024))).rejects.toThrow("limit of 4194304 bytes");
});
