// One pool, whose node has a node's key, and two tenants who each try the other's things.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { callVoid, RemotePool, remoteSlot, SchedulerClient } from "@slotpool/client";
import { type NodeManager, startNodeManager } from "@slotpool/node-manager";
import { type Lease, nodePass, Role, type Sandbox, type SlotGrant } from "@slotpool/protocol";
import { startScheduler } from "@slotpool/scheduler";
import { POOL_KEY } from "@slotpool/store";
import { Redis } from "ioredis";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { stdoutOf, tarOf } from "../node-manager/cluster.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { startRedis } from "../support/redis.ts";
import { logger, shortTask } from "../support/scheduler.ts";
import { tempDir } from "../support/temp.ts";
import { createKey, send } from "./support.ts";

const SHARED = `shared-${randomUUID()}`;
const common = { logger, keyRefreshMs: 200 };
const folders = { scheduler: tempDir(), node: tempDir() };
const NOW = { waitMs: 0 };
const config = { agent: { kind: "noop" } };

type Holder = Awaited<ReturnType<typeof createKey>>;
let redis: Awaited<ReturnType<typeof startRedis>>;
let scheduler: Awaited<ReturnType<typeof startScheduler>>;
let node: NodeManager;
let operator: SchedulerClient;
let keys: Record<Role, Holder>;
let alice: Holder;
let bob: Holder;
let alicePool: RemotePool;
let lease: Lease;
let grant: SlotGrant;
let sandbox: Sandbox;

const at = (daemon) => ({ host: "127.0.0.1", port: daemon ? Number(new URL(daemon.url).port) : 0 });
const schedulerOn = (listen) =>
  startScheduler({
    ...common,
    listen,
    apiKey: SHARED,
    redisUrl: redis.url,
    dataDir: folders.scheduler,
    leaseTtlMs: 600_000,
    consoleFolder: folders.scheduler,
  });
const nodeOn = (listen) =>
  startNodeManager({
    ...common,
    listen,
    apiKey: keys.node.key,
    schedulerUrl: scheduler.url,
    dataDir: folders.node,
    slots: 3,
  });

beforeAll(async () => {
  redis = await startRedis();
  scheduler = await schedulerOn(at(undefined));
  operator = new SchedulerClient({ url: scheduler.url, apiKey: SHARED });
  alice = await createKey(operator, "client", "alice");
  bob = await createKey(operator, "client", "bob");
  keys = {
    client: bob,
    node: await createKey(operator, "node"),
    runner: await createKey(operator, "runner"),
    operator: await createKey(operator, "operator", "ops"),
  };
  node = await nodeOn(at(undefined));
  alicePool = new RemotePool(alice.client);
  lease = await alicePool.acquire({});
  grant = lease.slots[0].grant;
  sandbox = await lease.slots[0].start({ image: BASE_IMAGE });
}, 120_000);

afterAll(async () => {
  await alicePool?.close();
  await node?.close();
  await scheduler?.close();
  await redis?.stop();
});

const refused = (call: Promise<unknown>, code: string) =>
  expect(call).rejects.toMatchObject({ code });
const slotOf = (who, shown) =>
  remoteSlot(shown, { apiKey: who.key, leaseSignal: new AbortController().signal });
const expectAliceUnharmed = async () => expect(await stdoutOf(sandbox, "echo here")).toBe("here\n");

async function grantFor(who, request = {}) {
  const leaseId = randomUUID();
  onTestFinished(() => who.client.releaseLease(leaseId));
  return (await who.client.askLease(leaseId, request, { waitMs: 10_000 })).grants[0];
}

describe("every route in the OpenAPI documents", () => {
  /** Whom each route admits besides operators. The first match counts, and none means nobody. */
  const POLICY = {
    scheduler: [
      [/^GET \/v1\/(status|about|openapi.json)$|^(GET|HEAD) \/v1\/blobs\//, "client node runner"],
      [/^PUT \/v1\/blobs\/|\/leases\/reclaim$/, "client runner"],
      [/\/leases\/renew$/, "client node"],
      [/^PUT \/v1\/snapshots\/| \/v1\/snapshots\/(reports|.*\/(record|sources))$/, "node"],
      [/ \/v1\/(leases|runs|line|announcements|tasks|snapshots|holders)\b/, "client"],
      [/ \/v1\/(runners|attempts)\//, "runner"],
      [/^PUT \/v1\/targets$/, "node runner"],
      [/^GET \/v1\/targets$/, "node"],
      [/\/nodes\/report$|\/key-ring$| \/v1\/(seta\/claims|images)\b/, "node"],
    ],
    node: [
      [/^GET \/v1\/(about|openapi.json)$/, "client node runner"],
      [/ \/v1\/(preparations|starts|sandboxes|leases)\/|^POST \/v1\/snapshots$/, "client runner"],
      [/ \/v1\/(images|snapshots)\b/, "node"],
    ],
  };

  const OPEN = {
    scheduler: ["GET /health", "GET /", "GET /console.js", "GET /console.css"],
    node: ["GET /health"],
  };
  const REFUSALS = [401, 403];

  async function routesOf(name: string) {
    const { url } = { scheduler, node }[name];
    const { paths } = JSON.parse((await send(`${url}/v1/openapi.json`, SHARED)).text);
    const routes = Object.entries(paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, { tags }]) => ({
        name: `${method.toUpperCase()} ${path}`,
        isSeta: tags?.includes("SETA") ?? false,
        call: async (key?: string) => {
          const reply = await fetch(url + path.replace(/\{\w+\}/g, "-"), {
            method: method.toUpperCase(),
            // With no Origin, SETA's scheduler routes trust loopback. With a foreign one, even
            // an open route would refuse.
            headers: { origin: url, ...(key && { "x-api-key": key }) },
          });
          // SETA's node routes call an absent key a missing field.
          return (await reply.text()).includes('["header","x-api-key"]') ? 401 : reply.status;
        },
      })),
    );
    expect(routes.filter(({ isSeta }) => isSeta).length).toBeGreaterThanOrEqual(5);
    expect(routes.length).toBeGreaterThan(25);
    return routes;
  }

  test.each(["scheduler", "node"])("of the %s needs a key, but for a few", async (name) => {
    const open = new Set();
    for (const route of await routesOf(name)) {
      for (const key of [undefined, "wrong"]) {
        if (!REFUSALS.includes(await route.call(key))) open.add(route.name);
      }
    }
    expect(open).toEqual(new Set(OPEN[name]));
  });

  test.each(["scheduler", "node"])("of the %s admits its roles and no others", async (name) => {
    const [admitted, expected] = [{}, {}];
    for (const route of await routesOf(name)) {
      if (OPEN[name].includes(route.name)) continue;
      const roles = [];
      for (const role of Role.options.filter((each) => each !== "operator")) {
        if (!REFUSALS.includes(await route.call(keys[role].key))) roles.push(role);
      }
      admitted[route.name] = roles.join(" ");
      expected[route.name] = POLICY[name].find(([pattern]) => pattern.test(route.name))?.[1] ?? "";
    }
    expect(admitted).toEqual(expected);
  });

  test("of the node that names a sandbox hides it from another tenant", async () => {
    const { paths } = JSON.parse((await send(`${node.url}/v1/openapi.json`, SHARED)).text);
    const bodies = {
      command: "true",
      base64: "",
      columns: 80,
      rows: 24,
      policy: "public",
      network: "public",
      service: "main",
    };
    const codes = {};
    for (const [path, methods] of Object.entries(paths)) {
      if (!path.includes("{sandboxId}")) continue;
      const url = node.url + path.replace("{sandboxId}", sandbox.id).replace(/\{\w+\}/g, "x");
      for (const [method, { requestBody }] of Object.entries(methods)) {
        const isTar = path.includes("/uploads/");
        const reply = await fetch(`${url}?path=/etc&folder=/tmp`, {
          method: method.toUpperCase(),
          headers: {
            "x-api-key": bob.key,
            ...(requestBody && {
              "content-type": isTar ? "application/octet-stream" : "application/json",
            }),
          },
          body: requestBody && JSON.stringify(bodies),
        });
        codes[`${method} ${path}`] = reply.status;
        await reply.body?.cancel();
      }
    }
    expect(Object.keys(codes).length).toBeGreaterThan(10);
    expect(Object.entries(codes).filter(([, status]) => status !== 410)).toEqual([]);
    await expectAliceUnharmed();
  });
});

describe("a tenant", () => {
  test("is its key's by default, and a client can name no other", async () => {
    expect(grant.tenant).toBe("alice");
    expect((await grantFor(keys.operator)).tenant).toBe("ops");
    expect((await grantFor(keys.operator, { tenant: "bob" })).tenant).toBe("bob");
    await refused(bob.client.askLease("l", { tenant: "alice" }, NOW), "forbidden");
    const groups = [{ task: shortTask("t"), rollouts: 1 }];
    await refused(bob.client.submitRun("r", { tenant: "alice", config, groups }), "forbidden");
  });

  test("cannot rejoin, renew or release another's lease", async () => {
    const { leaseId } = await grantFor(alice);
    await refused(bob.client.askLease(leaseId, {}, NOW), "conflict");
    expect((await bob.client.renewLeases([leaseId])).stop).toHaveLength(1);
    await refused(bob.client.releaseLease(leaseId), "not_found");
    expect(await alice.client.renewLeases([leaseId])).toEqual({ stop: [], unknown: [] });
    // The scheduler now remembers the lease, but as hers alone. Its deadline is one to move on.
    const client = new Redis(redis.url);
    await client.zincrby(`${POOL_KEY}:leases:deadlines`, -1, leaseId).finally(() => client.quit());
    expect((await bob.client.renewLeases([leaseId])).stop).toHaveLength(1);
  });

  test("cannot see, read or cancel another's run", async () => {
    const groups = [{ task: shortTask("t"), rollouts: 1 }];
    await alice.client.submitRun("hers", { config, groups });
    onTestFinished(() => alice.client.cancelRun("hers"));
    const { paths } = JSON.parse((await send(`${scheduler.url}/v1/openapi.json`, SHARED)).text);
    const routes = Object.entries(paths)
      .filter(([path]) => path.includes("{runId}"))
      .flatMap(([path, methods]) => Object.keys(methods).map((method) => [method, path]))
      .filter(([method]) => method !== "put");
    expect(routes.length).toBeGreaterThanOrEqual(6);
    for (const [method, path] of routes) {
      const url = scheduler.url + path.replace("{runId}", "hers").replace(/\{\w+\}/g, "0");
      expect((await send(url, bob.key, method.toUpperCase())).code, path).toBe("not_found");
      if (method === "get") expect((await send(url, alice.key)).status, path).toBe(200);
    }
    await refused(bob.client.submitRun("hers", { config, groups }), "conflict");
    expect(await bob.client.listRuns()).toEqual({ runs: [], total: 0 });
    expect((await bob.client.line()).entries).toEqual([]);
    expect((await alice.client.line()).entries).toMatchObject([{ id: "hers" }]);
    expect((await operator.listRuns()).runs).toMatchObject([{ tenant: "alice", state: "running" }]);
  });

  const context = (text: string) =>
    tarOf({ name: "Dockerfile", content: `FROM ${BASE_IMAGE}\n# ${text}\n`, mtime: new Date(0) });

  test("cannot read another's blob, until it has uploaded the same bytes", async () => {
    const digest = await alice.client.blobs.put(context("read"));
    const url = `${scheduler.url}/v1/blobs/${digest}`;
    for (const method of ["GET", "HEAD"]) {
      expect((await send(url, bob.key, method)).status).toBe(404);
    }
    expect((await send(`${url}?tenant=alice`, bob.key, "HEAD")).status).toBe(404);
    const stream = async () => Readable.from([Buffer.from("other bytes")]);
    const claim = callVoid(bob.client.peer, { method: "PUT", path: `/v1/blobs/${digest}`, stream });
    await refused(claim, "invalid_request");
    expect((await send(url, bob.key)).status).toBe(404);
    await bob.client.blobs.put(context("read"));
    expect((await send(url, bob.key)).text).toContain("# read");
  });

  test("cannot name another's blob in a run or an announcement", async () => {
    const image = { kind: "build", context: await alice.client.blobs.put(context("run")) };
    const groups = [{ task: shortTask("t", { image }), rollouts: 1 }];
    await refused(bob.client.submitRun("his", { config, groups }), "invalid_request");
    const announcement = { prospects: [{ image, resources: {}, count: 0 }] };
    const url = `${scheduler.url}/v1/announcements/a`;
    expect((await send(url, bob.key, "PUT", announcement)).code).toBe("invalid_request");
  });

  test("cannot build from another's blob", async () => {
    // Not a Dockerfile, so that the build which is allowed leaves no image.
    const digest = await alice.client.blobs.put(tarOf({ name: "Dockerfile", content: "NO" }));
    const build = (slot) =>
      slot.prepareImage({ kind: "build", context: digest }, { timeoutMs: 60_000 });
    await refused(build(slotOf(bob, await grantFor(bob))), "not_found");
    await refused(build(lease.slots[0]), "image_build_failed");
  });

  test("cannot use another's grant", async () => {
    await refused(slotOf(bob, grant).start({ image: BASE_IMAGE }), "forbidden");
  });

  test("cannot cancel another's start by its id", async () => {
    const request = { grant: await grantFor(alice), spec: { image: BASE_IMAGE } };
    const url = `${node.url}/v1/starts/chosen`;
    expect((await send(url, bob.key, "DELETE")).status).toBe(200);
    expect(await send(url, alice.key, "PUT", request)).toMatchObject({
      status: 200,
      code: undefined,
    });
  });

  test("cannot end another's lease on the node, even one that it has yet to see", async () => {
    const unseen = await grantFor(alice);
    for (const { leaseId } of [unseen, grant]) {
      await send(`${node.url}/v1/leases/${leaseId}`, bob.key, "DELETE");
    }
    const image = { kind: "pull", reference: BASE_IMAGE };
    await slotOf(alice, unseen).prepareImage(image, { timeoutMs: 60_000 });
    await expectAliceUnharmed();
  });

  test("cannot forge or alter a grant", async () => {
    const own = await grantFor(bob);
    for (const change of [
      { slot: grant.slot, fence: grant.fence + 1 },
      { fence: own.fence + 1 },
      { leaseId: grant.leaseId },
      { resources: { cpus: 1 } },
      { maxLifeMs: own.maxLifeMs + 1 },
      { signature: undefined },
    ]) {
      await refused(slotOf(bob, { ...own, ...change }).start({ image: BASE_IMAGE }), "forbidden");
    }
    await expectAliceUnharmed();
  });

  test("can reclaim only its own grants, unchanged, and no attempt", async () => {
    const own = await grantFor(bob);
    const attempt = { runId: "hers", rollout: 0, earlierFailures: [], runnerId: "r", claimId: "c" };
    await bob.client.reclaimLeases([{ grants: [own] }]);
    for (const held of [
      { grants: [grant] },
      { grants: [{ ...own, slot: grant.slot }] },
      { grants: [own], attempt },
    ]) {
      await refused(bob.client.reclaimLeases([held]), "forbidden");
    }
  });
});

test.each([
  ["blobs", "application/octet-stream", 16 * 1024 ** 3],
  ["runs", "application/json", 64 * 1024 ** 2],
  ["leases", "application/json", 1024 ** 2],
])("a body too large for %s is refused before it is sent", async (kind, type, limit) => {
  const headers = { "x-api-key": bob.key, "content-type": type, "content-length": limit + 1 };
  const sent = request(`${scheduler.url}/v1/${kind}/${"0".repeat(64)}`, { method: "PUT", headers });
  onTestFinished(() => void sent.destroy());
  sent.on("error", () => {}).flushHeaders();
  const [reply] = await once(sent, "response");
  expect(reply.statusCode).toBe(413);
  expect(await text(reply)).toContain(`limit of ${limit} bytes`);
});

describe("keys", () => {
  test("are in no file of the scheduler or the node", () => {
    const paths = Object.values(folders).flatMap((folder) =>
      readdirSync(folder, { recursive: true }).map((name) => join(folder, String(name))),
    );
    const texts = paths.filter((path) => statSync(path).isFile()).map((path) => readFileSync(path));
    expect(texts.join()).toContain(alice.id);
    for (const key of [SHARED, alice.key, keys.node.key]) {
      expect(texts.join()).not.toContain(key.slice(-32));
    }
  });

  test("are not shown to a node, and what it is shown opens nothing else", async () => {
    const shown = [];
    const spy = createServer((request, response) => {
      shown.push(request.headers["x-api-key"]);
      response.end("{}\n");
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void spy.close());
    await new Promise((resolve) => spy.once("listening", resolve));
    const nodeUrl = `http://127.0.0.1:${spy.address().port}`;
    await slotOf({ key: SHARED }, { ...grant, nodeId: "spy", nodeUrl }).release();

    const [pass] = shown;
    expect(pass).not.toContain(SHARED);
    for (const tried of [pass, pass.replace("spy", node.nodeId)]) {
      for (const { url } of [scheduler, node]) {
        expect((await send(`${url}/metrics`, tried)).status).not.toBe(200);
      }
    }
    expect((await send(`${node.url}/metrics`, nodePass(SHARED, node.nodeId))).status).toBe(200);
  });

  test("work at once on every scheduler and node, and stop when they are revoked", async () => {
    const second = await schedulerOn(at(undefined));
    onTestFinished(() => second.close());
    const { id, key } = await createKey(operator, "client", "carol");
    const statuses = () =>
      Promise.all(
        [
          [scheduler, key],
          [second, key],
          [node, key],
          [node, nodePass(key, node.nodeId)],
        ].map(async ([{ url }, given]) => (await send(`${url}/v1/openapi.json`, given)).status),
      );
    expect(await statuses()).toEqual([200, 200, 200, 200]);
    expect((await send(`${scheduler.url}/v1/keys/${id}`, SHARED, "DELETE")).status).toBe(200);
    await expect.poll(statuses, { timeout: 20_000 }).toEqual([401, 401, 401, 401]);
  });

  test("outlast an absent scheduler, a node's restart and a loss of Redis", async () => {
    await scheduler.close();
    await node.drain(AbortSignal.abort());
    await node.close();
    node = await nodeOn(at(node));
    await expectAliceUnharmed();
    const path = `${node.url}/v1/sandboxes/${sandbox.id}`;
    expect((await send(path, bob.key, "DELETE")).code).toBe("sandbox_ended");
    await sandbox.stop();
    sandbox = await lease.slots[0].start({ image: BASE_IMAGE });

    const connection = new Redis(redis.url);
    await connection.flushall();
    connection.disconnect();
    scheduler = await schedulerOn(at(scheduler));
    await alice.client.reclaimLeases([{ grants: [grant] }]);
    expect(await alice.client.renewLeases([lease.id])).toEqual({ stop: [], unknown: [] });
  });
});
