import { createHash, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { inspect } from "node:util";
import { SchedulerClient } from "@slotpool/client";
import { startScheduler } from "@slotpool/scheduler";
import { openStore, type Store } from "@slotpool/store";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { startRedis } from "./support/redis.ts";
import { BUCKET, pointAt, startS3, type TestS3 } from "./support/s3.ts";
import { API_KEY, allResults, logger, shortTask } from "./support/scheduler.ts";
import { tempDir, writeTree } from "./support/temp.ts";

const MIB = 1024 ** 2;

const bytes = (...parts: (string | Buffer)[]): Readable =>
  Readable.from(parts.map((part) => Buffer.from(part)));
const sha256 = (content: string | Buffer): string =>
  createHash("sha256").update(content).digest("hex");
const all = <T>(items: AsyncIterable<T>): Promise<T[]> => Readable.from(items).toArray();

let s3: TestS3;
beforeAll(async () => {
  s3 = await startS3();
});
beforeEach(() => pointAt(s3.endpoint));
afterAll(() => s3?.stop());

async function open(location: string): Promise<Store> {
  const store = await openStore(location);
  onTestFinished(() => store.close());
  return store;
}

interface Place {
  location: string;
  /** Writes behind the store's back. */
  plant(name: string, content: string): Promise<unknown>;
  nameOfBlob(digest: string): string;
}

function newFolder(): Place {
  const location = tempDir();
  return {
    location,
    plant: async (name, content) => writeTree(location, { [name]: content }),
    nameOfBlob: (digest) => join("blobs", digest.slice(0, 2), digest),
  };
}

function newPrefix(): Place & { keys(): Promise<string[]> } {
  const Prefix = `${randomUUID()}/store/`;
  return {
    location: `s3://${BUCKET}/${Prefix}`,
    plant: (name, Body) => s3.client.putObject({ Bucket: BUCKET, Key: Prefix + name, Body }),
    nameOfBlob: (digest) => `blobs/${digest}`,
    keys: async () => {
      const { Contents = [] } = await s3.client.listObjectsV2({ Bucket: BUCKET, Prefix });
      return Contents.map(({ Key = "" }) => Key.slice(Prefix.length));
    },
  };
}

describe.each([
  ["a folder", newFolder],
  ["S3", newPrefix],
])("the store in %s", (_name, newPlace) => {
  test.each([0, 11, 8 * MIB, 17 * MIB])("keeps %i bytes under their SHA-256", async (size) => {
    const { location } = newPlace();
    const { blobs } = await open(location);
    const content = randomBytes(size);
    const digest = sha256(content);
    const source = (): Readable => bytes(content.subarray(0, 5), content.subarray(5));
    expect([await blobs.has(digest), await blobs.touch(digest)]).toEqual([false, false]);
    const puts = [blobs.put(source()), blobs.put(source(), digest)];
    expect(await Promise.all(puts)).toEqual([digest, digest]);
    const reopened = await open(location);
    expect(content.equals(await buffer(await reopened.blobs.open(digest)))).toBe(true);
  });

  test.each([1, 9 * MIB])("keeps nothing of %i bytes that are wrong or cut", async (size) => {
    const { blobs } = await open(newPlace().location);
    const content = Buffer.alloc(size);
    async function* cut(): AsyncIterable<Buffer> {
      yield content;
      throw new Error("cut");
    }
    await expect(blobs.put(bytes(content), sha256("b"))).rejects.toThrow(sha256(content));
    await expect(blobs.put(cut())).rejects.toThrow(/^cut$/);
    await expect(blobs.put(cut(), sha256(content))).rejects.toThrow(/^cut$/);
    await expect(blobs.put(createReadStream(join(tempDir(), "none")))).rejects.toThrow("ENOENT");
    expect(await all(blobs.list())).toEqual([]);
    expect((await s3.client.listMultipartUploads({ Bucket: BUCKET })).Uploads ?? []).toEqual([]);
  });

  test("names an unknown, malformed or damaged blob, and mends one that is sent again", async () => {
    const place = newPlace();
    const { blobs } = await open(place.location);
    await expect(blobs.open(sha256("x"))).rejects.toMatchObject({ code: "not_found" });
    await expect(blobs.open("../x")).rejects.toMatchObject({ code: "invalid_request" });
    const digest = await blobs.put(bytes("good"));
    await place.plant(place.nameOfBlob(digest), "rotten");
    await expect(text(await blobs.open(digest))).rejects.toThrow(/is damaged/);
    await blobs.put(bytes("good"));
    expect(await text(await blobs.open(digest))).toBe("good");
  });

  test("removes a blob only if it was neither stored nor touched since", async () => {
    const { blobs } = await open(newPlace().location);
    const digests = await Promise.all(["a", "b", "c"].map((each) => blobs.put(bytes(each))));
    const sinceMs = Math.max(...(await all(blobs.list())).map(({ usedAtMs }) => usedAtMs)) + 1;
    await expect.poll(() => Date.now()).toBeGreaterThan(sinceMs + 50);
    await blobs.put(bytes("a"));
    expect(await blobs.touch(sha256("b"))).toBe(true);
    const fresh = (await all(blobs.list())).filter(({ usedAtMs }) => usedAtMs >= sinceMs);
    expect(fresh.map(({ digest }) => digest).sort()).toEqual(digests.slice(0, 2).sort());
    const sweep = (): Promise<boolean[]> =>
      Promise.all(digests.map((digest) => blobs.removeIfUnusedSince(digest, sinceMs)));
    expect(await sweep()).toEqual([false, false, true]);
    expect(await sweep()).toEqual([false, false, false]);
    expect(await Promise.all(digests.map((each) => blobs.has(each)))).toEqual([true, true, false]);
  });

  test("a touch that races with a removal either keeps the blob or says that it is gone", async () => {
    const { blobs } = await open(newPlace().location);
    const digests = await Promise.all([..."abcdefghijkl"].map((each) => blobs.put(bytes(each))));
    const sinceMs = Math.max(...(await all(blobs.list())).map(({ usedAtMs }) => usedAtMs)) + 1;
    await expect.poll(() => Date.now()).toBeGreaterThan(sinceMs + 50);
    for (const [index, digest] of digests.entries()) {
      const removal = blobs.removeIfUnusedSince(digest, sinceMs);
      for (let step = 0; step < index % 4; step++) await blobs.has(digest);
      const [wasKept] = await Promise.all([blobs.touch(digest), removal]);
      expect(!wasKept || (await blobs.has(digest))).toBe(true);
    }
  });

  test("lets exactly one of many writers create a record", async () => {
    const { records } = await open(newPlace().location);
    expect(await records.read("runs/A/0.json")).toBeUndefined();
    const texts = ["é", "b", "c", "d", ""];
    const created = await Promise.all(texts.map((each) => records.create("runs/A/0.json", each)));
    expect(created.filter(Boolean)).toHaveLength(1);
    expect(await records.read("runs/A/0.json")).toBe(texts[created.indexOf(true)]);
    await expect(records.create("runs/../../x", "")).rejects.toThrow(/cannot be the key/);
  });

  test("lists records by the start of their keys, and removes them", async () => {
    const { records } = await open(newPlace().location);
    const keysFrom = async (prefix: string): Promise<string[]> =>
      (await all(records.list(prefix))).map(({ key }) => key).sort();
    expect(await keysFrom("")).toEqual([]);
    const keys = ["other", "runs/A/m.json", "runs/A/results/0", "runs/AB/m.json", "runs/a/m.json"];
    for (const key of keys) await records.create(key, key);
    expect(await keysFrom("")).toEqual(keys);
    expect(await keysFrom("runs/A")).toEqual(keys.slice(1, 4));
    expect(await keysFrom("runs/A/")).toEqual(keys.slice(1, 3));
    expect(await keysFrom("other/")).toEqual([]);
    await expect(keysFrom("../")).rejects.toMatchObject({ code: "invalid_request" });
    for await (const { key } of records.list("runs/")) await records.remove(key);
    await records.remove("runs/A/m.json");
    expect(await keysFrom("")).toEqual(["other"]);
    expect(await records.create("runs/A/m.json", "again")).toBe(true);
  });

  test("refuses another format", async () => {
    const place = newPlace();
    await place.plant("format-version", "2\n");
    await expect(open(place.location)).rejects.toThrow(/format "2"/);
  });
});

describe("S3", () => {
  /** Puts a server before the real one. `meddle` says whether it has dealt with a request. */
  async function interpose(
    meddle: (incoming: IncomingMessage, reply: ServerResponse, pass: Pass) => boolean,
  ): Promise<void> {
    const server = createServer((incoming, reply) => {
      const { method, headers, url } = incoming;
      const pass: Pass = (onAnswer) => {
        const passed = request(`${s3.endpoint}${url}`, { method, headers }, onAnswer);
        incoming.pipe(passed.on("error", () => reply.destroy()));
      };
      if (meddle(incoming, reply, pass)) return;
      pass((answer) => answer.pipe(reply.writeHead(answer.statusCode ?? 500, answer.headers)));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close().closeAllConnections());
    pointAt(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  }
  type Pass = (onAnswer: (answer: IncomingMessage) => void) => void;

  test.each<[string, string, Record<string, string>, RegExp]>([
    ["a missing bucket", "s3://missing/a", {}, /s3:\/\/missing\/a at .*Create the bucket/],
    ["a wrong key", "s3://pool", { AWS_SECRET_ACCESS_KEY: "s3cret2" }, /403.*AWS_SECRET_ACCESS/],
    ["an unknown key", "s3://pool", { AWS_ACCESS_KEY_ID: "other" }, /403.*AWS_ACCESS_KEY_ID/],
    ["no key", "s3://pool", { AWS_ACCESS_KEY_ID: "", AWS_SECRET_ACCESS_KEY: "" }, /has no key/],
    ["a bad endpoint", "s3://pool", { AWS_ENDPOINT_URL: "127.0.0.1" }, /must be a URL/],
    ["a key in the location", "s3://me:s3cret@pool", {}, /s3:\/\/BUCKET\/PREFIX/],
    ["a prefix that climbs", "s3://pool/../a", {}, /s3:\/\/BUCKET\/PREFIX/],
    ["an endpoint as the location", "http://127.0.0.1/pool", {}, /goes in AWS_ENDPOINT_URL/],
  ])("names %s", async (_name, location, variables, words) => {
    pointAt(s3.endpoint, variables);
    const error = await open(location).catch((error) => error);
    expect(error).toMatchObject({ name: "SlotpoolError", message: expect.stringMatching(words) });
    expect(inspect(error, { depth: 9 })).not.toContain("s3cret");
  });

  test("refuses a server that ignores If-None-Match", async () => {
    const { location } = newPrefix();
    await open(location);
    await interpose((incoming, reply) => incoming.method === "PUT" && !!reply.end());
    await expect(open(location)).rejects.toThrow(/ at http.* ignores If-None-Match/);
  });

  test("knows a record for its own when the first reply was lost", async () => {
    let losses = 1;
    await interpose((incoming, reply, pass) => {
      if (!incoming.url?.includes("/records/") || losses-- <= 0) return false;
      pass(() => reply.destroy());
      return true;
    });
    const { records } = await open(newPrefix().location);
    expect([await records.create("a", "1"), await records.create("a", "1")]).toEqual([true, false]);
  });

  test("a download that is cut, and a server that hangs up, are the store's failure", async () => {
    await interpose((incoming, reply) => {
      if (incoming.url?.includes("/records/")) return !!reply.destroy();
      if (!incoming.url?.includes("/blobs/")) return false;
      reply.writeHead(200, { "content-length": 9 }).write("half", () => reply.destroy());
      return true;
    });
    const { blobs, records } = await open(newPrefix().location);
    await expect(blobs.open(sha256("a")).then(text)).rejects.toMatchObject({
      code: "store_failed",
    });
    await expect(records.read("a")).rejects.toMatchObject({ code: "store_failed" });
  });

  test("a touch that comes after a remover has decided reports the blob gone", async () => {
    const place = newPrefix();
    let release: (() => void) | undefined;
    let flagReads = 0;
    await interpose(({ method, url = "" }, reply, pass) => {
      if (method === "HEAD" && release && url.includes(".removing")) flagReads++;
      if (method !== "DELETE" || release) return false;
      release = () => pass(() => reply.writeHead(204).end());
      return true;
    });
    const { blobs } = await open(place.location);
    const digest = await blobs.put(bytes("a"));
    const removal = blobs.removeIfUnusedSince(digest, Number.POSITIVE_INFINITY);
    await expect.poll(() => release).toBeDefined();
    const touch = blobs.touch(digest);
    await expect.poll(() => flagReads).toBeGreaterThan(0);
    release?.();
    expect([await removal, await touch]).toEqual([true, false]);
    expect(await place.keys()).toEqual(["format-version"]);
  });

  test("two schedulers that share only Redis and a bucket serve one pool", async () => {
    const place = newPrefix();
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const start = async (): Promise<{ client: SchedulerClient; close(): Promise<void> }> => {
      const { url, close } = await startScheduler({
        listen: { host: "127.0.0.1", port: 0 },
        redisUrl: redis.url,
        storeUrl: place.location,
        dataDir: tempDir(),
        apiKey: API_KEY,
        logger,
      });
      onTestFinished(() => close());
      return { client: new SchedulerClient({ url, apiKey: API_KEY }), close };
    };
    const [first, second] = await Promise.all([start(), start()]);
    const digest = await first.client.blobs.put(bytes("task files"));
    await first.client.submitRun("r", {
      config: { agent: { kind: "noop" }, maxAttempts: 1 },
      groups: [{ task: shortTask("t"), rollouts: 4 }],
    });
    await Promise.all([first, second].map(({ client }) => client.cancelRun("r")));
    const results = await allResults(first.client, "r");
    await first.close();

    expect(results.map(({ index }) => index).sort()).toEqual([0, 1, 2, 3]);
    expect(await allResults(second.client, "r")).toEqual(results);
    expect(await text(await second.client.blobs.open(digest))).toBe("task files");
    expect((await place.keys()).filter((key) => key.includes("/results/"))).toHaveLength(4);
  });

  test("lists more records than fit on a page", async () => {
    const { records } = await open(newPrefix().location);
    for (let group = 0; group < 21; group++) {
      await Promise.all(Array.from({ length: 50 }, (_, n) => records.create(`${group}/${n}`, "")));
    }
    expect(new Set((await all(records.list(""))).map(({ key }) => key)).size).toBe(1050);
  });
});
