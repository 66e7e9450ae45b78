import { once } from "node:events";
import { get } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, SchedulerClient } from "@slotpool/client";
import { nodePass } from "@slotpool/protocol";
import { POOL_KEY } from "@slotpool/store";
import { Redis } from "ioredis";
import { Agent, request } from "undici";
import { expect, onTestFinished, test, vi } from "vitest";
import { privateCa } from "../access/support.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { Api, KEY, Pool, SchedulerApi, serve } from "./support.ts";

const TWO_HOURS_MS = 7_200_000;

/** A scheduler with nodes of these sizes that only report, each under the scheduler's own URL. */
async function poolOf(sizes: number[], options: Parameters<Pool["addScheduler"]>[0] = {}) {
  const pool = await Pool.forTest();
  const api = await pool.addScheduler(options);
  const client = new SchedulerClient({ url: api.url, apiKey: KEY });
  const redis = new Redis(pool.redisUrl);
  const urls = sizes.map((_, index) => `${api.url}/n${index}`);
  const host = { cpus: 4, memoryMiB: 4096, cpuOvercommit: 1, memoryOvercommit: 1 };
  const report = (): Promise<unknown> =>
    Promise.all(
      sizes.map((slots, index) =>
        client.reportNode({
          nodeId: `n${index}`,
          url: urls[index] ?? "",
          capacity: { slots, architecture: "amd64", ...host },
          problem: null,
          holdings: [],
          startsInFlight: 0,
        }),
      ),
    );
  await report();
  const timer = setInterval(() => report().catch(() => {}), 1000);
  onTestFinished(() => {
    clearInterval(timer);
    redis.disconnect();
  });
  /** Moves the pool's clock on, without the nodes falling silent. */
  const advance = async (ms: number): Promise<void> => {
    const step = redis.multi().hincrby(POOL_KEY, "clockMs", ms);
    for (const index of sizes.keys()) step.zincrby(`${POOL_KEY}:nodes:seen`, ms, `n${index}`);
    await step.exec();
    await report();
  };
  const waiting = async (): Promise<number> => (await client.status()).waiting;
  return { pool, api, client, redis, urls, report, advance, waiting };
}

const nodesFile = (text: string): string =>
  join(writeTree(tempDir(), { "nodes.yaml": text }), "nodes.yaml");

test("a group is allocated, shown and released in SETA's shapes", async () => {
  const { api, urls } = await poolOf([3]);
  const [node_url] = urls;
  const slots = [0, 1].map((slot_id) => ({ node_url, slot_id }));
  expect(await api.get("/health")).toEqual({ status: 200, body: { status: "ok" } });
  expect(await api.post("/allocate_group", { task_id: "a", n_slots: "2", other: 1 })).toEqual({
    status: 200,
    body: { task_id: "a", assignments: slots },
  });
  expect((await api.get("/status")).body).toEqual({
    nodes: [{ url: node_url, total_slots: 3, free_slots: 1, slots: { 0: "a", 1: "a", 2: null } }],
    active_groups: { a: { allocated_secs: expect.any(Number), slots } },
  });
  expect(await api.post("/release_group", { task_id: "a" })).toEqual({
    status: 200,
    body: { task_id: "a", released_slots: 2 },
  });
  expect(await api.release("a")).toBe(0);
  // The lowest ids again, and the released task_id too.
  expect((await api.allocate("a", 2)).body.assignments).toEqual(slots);
});

test("allocation errors come in SETA's order, and hold nothing", async () => {
  const { api } = await poolOf([3]);
  await api.allocate("held", 2);
  const refusal = (status: number, text: string): object => ({
    status,
    body: { detail: expect.stringContaining(text) },
  });
  expect(await api.allocate("held", 17)).toEqual(refusal(400, "16"));
  expect(await api.allocate("held", 16)).toEqual(refusal(400, "already"));
  expect(await api.allocate("b", 2)).toEqual(refusal(503, "1 of 3 are free"));
  expect(await api.allocate("b", 16)).toEqual(refusal(503, "never fit"));
  expect(await api.allocate("b", -1)).toEqual({ status: 500, body: "Internal Server Error" });
  expect((await api.post("/allocate_group", { task_id: "b" })).body).toEqual({
    detail: [
      { type: "missing", loc: ["body", "n_slots"], msg: "Field required", input: { task_id: "b" } },
    ],
  });
  expect(await api.freeSlots()).toEqual([1]);

  expect((await api.allocate("b", 0)).body).toEqual({ task_id: "b", assignments: [] });
  expect((await api.allocate("b", 0)).status).toBe(400);
  expect((await api.get("/status")).body.active_groups.b.slots).toEqual([]);
  expect(await api.release("b")).toBe(0);
  expect((await api.allocate("b", 1)).status).toBe(200);
});

test("the node with the largest free share gives all it can, and the rest spills", async () => {
  const { api, urls, report } = await poolOf([4, 8]);
  const nodesOf = async (taskId: string, slots: number): Promise<number[]> => {
    await report();
    const { assignments } = (await api.allocate(taskId, slots)).body;
    return assignments.map(({ node_url }: { node_url: string }) => urls.indexOf(node_url));
  };
  const first = [...(await nodesOf("a", 1)), ...(await nodesOf("b", 1))];
  expect(first.sort()).toEqual([0, 1]);
  expect(await nodesOf("c", 9)).toEqual([1, 1, 1, 1, 1, 1, 1, 0, 0]);
});

test("a group waits in the pool's line, and one whose caller hangs up leaves nothing", async () => {
  const { api, client, waiting } = await poolOf([2], { seta: { allocateWaitMs: 120_000 } });
  await client.askLease("ours", { slots: 2 }, { waitMs: 0 });
  expect((await api.get("/status")).body.nodes[0].slots).toEqual({
    0: "(unavailable)",
    1: "(unavailable)",
  });
  const caller = new AbortController();
  const abandoned = api.allocate("gone", 2, caller.signal).catch(() => {});
  await expect.poll(waiting).toBe(1);
  expect((await api.allocate("gone", 1)).status).toBe(400);
  caller.abort();
  await abandoned;
  await expect.poll(waiting).toBe(0);

  const released = api.allocate("released", 1);
  await expect.poll(waiting).toBe(1);
  await api.release("released");
  expect((await released).status).toBe(503);

  const patient = api.allocate("gone", 2);
  await expect.poll(waiting).toBe(1);
  await client.releaseLease("ours");
  expect((await patient).body.assignments).toHaveLength(2);
});

test("a wait that runs out, here for a quota, is a 503 that leaves the line", async () => {
  const options = { seta: { allocateWaitMs: 200 }, quotas: { seta: 2 } };
  const { api, waiting } = await poolOf([4], options);
  await api.allocate("a", 2);
  expect(await api.allocate("b", 1)).toEqual({
    status: 503,
    body: { detail: expect.stringContaining("quota") },
  });
  expect(await waiting()).toBe(0);
});

test("schedulers agree on groups, which last two hours with no heartbeat", async () => {
  const { pool, api, redis, advance } = await poolOf([4]);
  await api.allocate("a", 2);
  await api.allocate("empty", 0);
  const other = await pool.addScheduler();
  const groups = async (): Promise<string[]> =>
    Object.keys((await other.get("/status")).body.active_groups);
  await advance(TWO_HOURS_MS - 600_000);
  const clock = (): Promise<string | null> => redis.hget(POOL_KEY, "clockMs");
  await expect.poll(clock).not.toBe(await clock());
  expect(await groups()).toEqual(["a", "empty"]);
  expect((await other.allocate("a", 1)).status).toBe(400);

  await advance(600_000);
  await expect.poll(groups).toEqual([]);
  expect(await api.freeSlots()).toEqual([4]);
  expect(await redis.keys("*seta:*")).toEqual([]);
});

test("a group that a stale Redis may have revived ends after five idle minutes", async () => {
  const { api, redis, advance } = await poolOf([4]);
  await api.allocate("released since", 2);
  // As a restart from a snapshot does.
  await redis.hset(POOL_KEY, "replicationId", "another");
  const groups = async (): Promise<string[]> =>
    Object.keys((await api.get("/status")).body.active_groups ?? {});
  await expect.poll(groups).toEqual(["released since"]);
  await advance(200_000);
  await expect.poll(async () => (await api.allocate("new", 1)).status).toBe(200);
  expect(await groups()).toEqual(["released since", "new"]);
  await advance(100_000);
  expect(await groups()).toEqual(["new"]);
  await expect.poll(() => api.freeSlots()).toEqual([3]);
});

test("loopback needs no key, unless a web page is calling; /v1 always does", async () => {
  const { api } = await poolOf([1]);
  const statusWith = async (headers: Record<string, string>): Promise<number | undefined> => {
    const [response] = await once(get(`${api.url}/status`, { headers }), "response");
    return response.resume().statusCode;
  };
  expect(await statusWith({ "x-forwarded-for": "192.0.2.1" })).toBe(200);
  expect(await statusWith({ origin: api.url })).toBe(403);
  expect(await statusWith({ origin: api.url, "x-api-key": KEY })).toBe(200);
  expect((await api.get("/v1/status")).status).toBe(401);
  expect((await fetch(`${api.url}/v1/seta/claims/x`, { method: "DELETE" })).status).toBe(401);
});

test("fan-outs reach each listed node with its key, and /cleanup frees SETA's slots alone", async () => {
  const heard: object[] = [];
  const url = await serve(async (request, response) => {
    if (request.url?.includes("/v1/")) return void response.writeHead(204).end();
    if (request.url?.startsWith("/cut")) return void response.destroy();
    const body = await json(request).catch(() => undefined);
    heard.push({ path: request.url, key: request.headers["x-api-key"], body });
    response.writeHead(request.url?.startsWith("/c/") ? 400 : 200).end('{"said":1}');
  });
  const file = nodesFile(`nodes:
  - { url: "${url}/a", slots: 1, api_key: own, deploy: { api_key: deployed } }
  - { url: "${url}/b", slots: 1, deploy: { ssh_key: k, ssh_user: root, api_key: deployed } }
  - { url: "${url}/c", slots: 1 }
  - { url: "${url}/cut", slots: 1 }`);
  const seta = { nodesFile: file, nodeApiKey: "from-variable", hfToken: "default-token" };
  const { api, client, urls } = await poolOf([4], { seta });
  const results = [
    { node: `${url}/a`, status: 200, body: { said: 1 } },
    { node: `${url}/b`, status: 200, body: { said: 1 } },
    { node: `${url}/c`, status: 400, body: { said: 1 } },
    { node: `${url}/cut`, status: "error", body: expect.any(String) },
    { node: urls[0], status: 404, body: expect.anything() },
  ];
  const failures = { results, success: false, failed_nodes: [`${url}/c`, `${url}/cut`, urls[0]] };

  expect(await api.post("/setup_dataset", { dataset_name: "d" })).toEqual({
    status: 200,
    body: { dataset_name: "d", ...failures },
  });
  const body = { dataset_name: "d", hf_token: "default-token" };
  expect(heard).toContainEqual({ path: "/a/setup", key: "own", body });
  expect(heard).toContainEqual({ path: "/b/setup", key: "deployed", body });
  expect(heard).toContainEqual({ path: "/c/setup", key: "from-variable", body });
  await api.post("/setup_dataset", { dataset_name: "d", hf_token: "given" });
  expect(heard.at(-1)).toMatchObject({ body: { hf_token: "given" } });

  await api.allocate("a", 2);
  await client.askLease("ours", { slots: 1 }, { waitMs: 0 });
  expect(await api.post("/cleanup")).toEqual({
    status: 200,
    body: { ...failures, released_groups: ["a"] },
  });
  // The listed nodes come first, and have never reported.
  expect(await api.freeSlots()).toEqual([0, 0, 0, 0, 3]);
});

test("a node that is not listed is sent a pass, and never the pool's key", async () => {
  const shown = [];
  const url = await serve(({ headers }, response) => {
    shown.push(headers["x-api-key"]);
    response.end("{}");
  });
  const { api, urls, report } = await poolOf([1]);
  urls[0] = url;
  await report();
  expect((await api.post("/cleanup")).body.success).toBe(true);
  expect(shown).toEqual([nodePass(KEY, "n0")]);
});

test("a listed node that knows no scheduler joins with the file's url, slots and key", async () => {
  const pool = await Pool.forTest();
  const nobody = await serve((_request, response) => response.writeHead(404).end());
  const options = { apiKey: "node-key", slots: undefined, dataDir: tempDir() };
  const node = await pool.addNode(nobody, { ...options, seta: { awaitsScheduler: true } });
  const url = `${node.url}/`;
  const file = nodesFile(`nodes: [{ url: "${url}", slots: 3, api_key: node-key }]`);
  const { url: schedulerUrl } = await pool.addScheduler({ seta: { nodesFile: file } });
  const api = new SchedulerApi(schedulerUrl);

  await expect.poll(() => api.freeSlots()).toEqual([3]);
  expect((await api.allocate("a", 1)).body.assignments).toEqual([{ node_url: url, slot_id: 0 }]);
  expect((await api.post("/setup_dataset", { dataset_name: "tasks" })).body.success).toBe(true);
  expect(await node.stdout(await node.started("alpha"), "echo hi")).toBe("hi\n");
  expect((await new Api(node.url, KEY).get("/v1/openapi.json")).status).toBe(200);
});

test("over TLS, a listed node is invited, reports back and serves a session", async () => {
  const { ca, cert, key } = await privateCa();
  vi.stubEnv("SLOTPOOL_TLS_CA", ca);
  const trusting = new Agent({ connect });
  onTestFinished(() => trusting.close().finally(vi.unstubAllEnvs));
  const pool = await Pool.forTest();
  const nobody = await serve((_request, response) => response.writeHead(404).end());
  const tls = { cert, key };
  const node = await pool.addNode(nobody, { tls, seta: { awaitsScheduler: true } });
  const file = nodesFile(`nodes: [{ url: "${node.url}", slots: 4 }]`);
  const api = await pool.addScheduler({ tls, seta: { nodesFile: file } });
  const call = async (url: string, body?: object) => {
    const options = { method: body ? "POST" : "GET", body: JSON.stringify(body) };
    const reply = await request(url, { ...options, headers: node.headers, dispatcher: trusting });
    return reply.body.json();
  };

  expect([api.url, node.url].map((url) => new URL(url).protocol)).toEqual(["https:", "https:"]);
  await expect.poll(() => call(`${api.url}/status`)).toMatchObject({ nodes: [{ free_slots: 4 }] });
  const success = { success: true };
  expect(await call(`${api.url}/setup_dataset`, { dataset_name: "tasks" })).toMatchObject(success);
  const session = { session_id: "s", task_name: "alpha" };
  expect(await call(`${node.url}/compose/up`, session)).toMatchObject(success);
});

test("a node's own --slots beats nodes.yaml", async () => {
  const pool = await Pool.forTest();
  const scheduler = await pool.addScheduler();
  const node = await pool.addNode(scheduler.url, { slots: 2 });
  const port = Number(new URL(scheduler.url).port);
  const invitation = await fetch(`${node.url}/v1/seta/membership`, {
    method: "PUT",
    headers: { "x-api-key": KEY, "content-type": "application/json" },
    body: JSON.stringify({ scheduler: { port }, apiKey: KEY, url: `${node.url}/`, slots: 7 }),
  });
  expect(invitation.status).toBe(204);
  const nodes = async () => (await new Api(scheduler.url, KEY).get("/v1/status")).body.nodes;
  // The address was left to the file, and shows that the invitation has been reported.
  await expect.poll(nodes).toMatchObject([{ url: `${node.url}/`, capacity: { slots: 2 } }]);
});

test("an invitation that comes during a node's first report does not fail its start", async () => {
  const pool = await Pool.forTest();
  let invited: Promise<Response> | undefined;
  const schedulerUrl = await serve(async (request, response) => {
    if (request.url !== "/v1/nodes/report") return void response.writeHead(404).end();
    const { url } = (await json(request)) as { url: string };
    invited ??= fetch(`${url}/v1/seta/membership`, {
      method: "PUT",
      headers: { "x-api-key": KEY, "content-type": "application/json" },
      body: JSON.stringify({ scheduler: { port: 1 }, apiKey: KEY, url, slots: 2 }),
    });
    await Promise.race([invited, sleep(500)]);
    response.end(JSON.stringify({ endedLeaseIds: [], nextReportMs: 60_000 }));
  });
  await pool.addNode(schedulerUrl);
  expect((await invited)?.status).toBe(204);
});

test.each([
  ["nodes: [{ url: nowhere, slots: 1 }]", "nodes.0.url"],
  ["nodes: [{ url: 'http://127.0.0.1:1' }]", "nodes.0.slots"],
  ["nodes: [{ api_key: 'secret }]", "line 1 is not valid YAML"],
])("a nodes.yaml of %s is refused", async (text, fault) => {
  const pool = await Pool.forTest();
  const failure = await pool.addScheduler({ seta: { nodesFile: nodesFile(text) } }).catch(String);
  expect(failure).toContain(fault);
  expect(failure).not.toContain("secret");
});
