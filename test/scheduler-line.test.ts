import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { RemotePool, SchedulerClient } from "@slotpool/client";
import type { LeaseRequest } from "@slotpool/protocol";
import { POOL_KEY } from "@slotpool/store";
import { expect, onTestFinished, test } from "vitest";
import { BOUNDS } from "../apps/scheduler/src/bounds.ts";
import { encodeDemand } from "../apps/scheduler/src/plan/demand.ts";
import { Database } from "../apps/scheduler/src/redis/database.ts";
import { claimJob, claimNext, finish, report, runOf } from "./support/attempts.ts";
import {
  API_KEY,
  allResults,
  busyKeys,
  type Rig,
  shortTask,
  startRig,
} from "./support/scheduler.ts";

const ask = (rig: Rig, id: string, request: LeaseRequest = {}) =>
  rig.client.askLease(id, request, { waitMs: 0 });

const waitReason = async (rig: Rig): Promise<string | null> =>
  (await rig.client.runStatus("r")).waitReason;

const hastyClient = ({ url }: Rig): SchedulerClient =>
  new SchedulerClient({ url, apiKey: API_KEY, patienceMs: 0 });

test("leases and rollouts go only to the nodes that meet what they require", async () => {
  const rig = await startRig();
  await rig.report("arm", { architecture: "arm64", labels: { zone: "a" } });
  await report(rig);
  expect(await ask(rig, "a", { requires: { labels: { zone: "a" } } })).toMatchObject({
    grants: [{ nodeId: "arm" }],
  });
  await expect(ask(rig, "b", { requires: { nodeId: "gone" } })).rejects.toThrow(
    "no node has the id gone",
  );

  const groups = ["linux/arm64", "linux/riscv64"].map((platform) => ({
    task: shortTask(platform, { image: { kind: "pull", reference: "r", platform } }),
    rollouts: 1,
  }));
  await rig.client.submitRun("r", { ...runOf(1), groups });
  const attempt = await claimJob(rig);
  expect(attempt.grant.nodeId).toBe("arm");
  await finish(rig, attempt, 1);
  const refused = (await allResults(rig.client, "r")).find(({ group }) => group === 1);
  expect(refused?.result.failure?.message).toContain("no node has the architecture riscv64");
});

test("a drained node keeps its leases, and gets no more until it is restored", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await ask(rig, "held");
  await rig.client.drainNode("n1");
  await rig.report("n1");
  expect(await ask(rig, "a")).toMatchObject({ reason: expect.stringContaining("It is drained.") });
  expect((await rig.client.status()).nodes).toMatchObject([
    { drained: true, healthy: true, freeSlots: 1 },
  ]);
  await rig.client.restoreNode("n1");
  await expect.poll(() => ask(rig, "a")).toMatchObject({ state: "granted" });
  await expect(rig.client.drainNode("n2")).rejects.toMatchObject({ code: "not_found" });
});

test("a tenant waits at its quota, even for a scheduler whose plan is out of date", async () => {
  const rig = await startRig(undefined, { quotas: { "*": 1, large: 3 } });
  await rig.report("n1", { slots: 8 });
  await ask(rig, "a");
  expect(await ask(rig, "b")).toMatchObject({
    reason: "Waiting for the quota of tenant default: it holds 1 of its 1 slots.",
  });
  expect(await ask(rig, "c", { tenant: "large", slots: 3 })).toMatchObject({ state: "granted" });
  await expect(ask(rig, "d", { slots: 2 })).rejects.toMatchObject({ code: "never_fits" });

  const database = await Database.connect(rig.redisUrl);
  onTestFinished(() => database.redis.disconnect());
  const demand = encodeDemand({
    kind: "lease",
    tenant: "default",
    priority: 0,
    slots: 1,
    resources: {},
  });
  const grant = { leaseId: "b", demand, placement: [{ nodeId: "n1", slots: 1 }] };
  expect(await database.run("grantLease", { ...grant, quota: 1 })).toBe(false);
  expect(await database.run("grantLease", { ...grant, quota: 2 })).toBe(true);
  await expect(rig.another({ quotas: { t: -1 } })).rejects.toThrow("The quota of t must be");
});

test("the line is bounded for runs as for leases, and a refused run leaves nothing", async () => {
  const rig = await startRig(undefined, { maxWaiting: 5 });
  const client = hastyClient(rig);
  await expect(client.submitRun("huge", runOf(6))).rejects.toMatchObject({ code: "too_large" });
  const ends = await Promise.all(
    ["a", "b", "c"].map((id) =>
      client.submitRun(id, runOf(4)).then(
        () => "accepted",
        (error) => error.code,
      ),
    ),
  );
  expect(ends.toSorted()).toEqual(["accepted", "busy", "busy"]);
  await ask(rig, "last");
  await expect(client.askLease("over", {}, { waitMs: 0 })).rejects.toThrow(
    /up to 5 .*--max-waiting/,
  );
  await rig.wipe();
  expect((await client.listRuns()).total).toBe(1);
});

test("lists who waits, in order, with place and reason", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await ask(rig, "holder", { slots: 2 });
  await rig.client.submitRun("r", { ...runOf(3), name: "nightly" });
  await ask(rig, "late", { label: "shell" });
  await ask(rig, "other", { tenant: "u", slots: 2 });
  await ask(rig, "urgent", { priority: 1 });
  expect(await rig.client.line()).toMatchObject({
    waiting: 6,
    entries: [
      { place: 1, id: "urgent", kind: "lease" },
      { place: 2, id: "other", tenant: "u", reason: "Waiting for 2 slots: 0 of 2 are free." },
      {
        place: 3,
        id: "r",
        kind: "run",
        label: "nightly",
        slots: 3,
        reason: expect.stringMatching(/No runner/),
      },
      { place: 6, id: "late", label: "shell" },
    ],
  });
});

test("a node that has failed an attempt gets no work until it reports again", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1));
  await finish(rig, await claimNext(rig), "engine_failed");
  await expect.poll(() => waitReason(rig)).toContain("An attempt failed on it");
  await finish(rig, await claimNext(rig), 1);
  expect(await allResults(rig.client, "r")).toMatchObject([{ result: { reward: 1 } }]);
});

test("a retry waits a while for another node than the one that failed it", async () => {
  const rig = await startRig();
  await rig.report("n2");
  await ask(rig, "filler", { slots: 2 });
  await rig.client.submitRun("r", runOf(1));
  await finish(rig, await claimNext(rig), "sandbox_start_failed");
  await rig.report("n2");
  await expect.poll(() => waitReason(rig)).toContain("Its last attempt failed on n1.");
  await rig.client.releaseLease("filler");
  const second = await claimJob(rig);
  expect(second.grant.nodeId).toBe("n2");

  await rig.report("n1");
  await ask(rig, "hog", { slots: 2, requires: { nodeId: "n1" } });
  await finish(rig, second, "sandbox_start_failed");
  await expect.poll(() => waitReason(rig)).toContain("Its last attempt failed on n2.");
  await rig.advance(BOUNDS.avoidMs);
  await report(rig);
  await rig.report("n2");
  expect((await claimJob(rig)).grant.nodeId).toBe("n2");
});

test("a client whose reply is lost asks again, and gets the one lease", async () => {
  const rig = await startRig();
  await rig.report("n1");
  const lost: unknown[] = [];
  const proxy = createServer(async (request, response) => {
    const body = await buffer(request);
    const reply = await fetch(rig.url + request.url, {
      method: request.method,
      headers: {
        "x-api-key": API_KEY,
        ...(body.length > 0 && { "content-type": "application/json" }),
      },
      body: body.length > 0 ? body : undefined,
    });
    if (lost.length > 0) return void response.writeHead(reply.status).end(await reply.text());
    lost.push(await reply.json());
    response.destroy();
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  onTestFinished(() => void proxy.close().closeAllConnections());

  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const pool = new RemotePool(new SchedulerClient({ url, apiKey: API_KEY }));
  const lease = await pool.acquire({});
  expect(lost).toMatchObject([{ grants: [lease.slots[0].grant] }]);
  expect((await rig.client.status()).nodes).toMatchObject([{ freeSlots: 1 }]);
  await pool.close();
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a scheduler that drains answers its long polls, finishes an upload, and takes no more", async () => {
  const rig = await startRig();
  const client = hastyClient(rig);
  await client.submitRun("r", { ...runOf(1), abandonAfterMs: 3_600_000 });
  const digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";
  const upload = httpRequest(`${rig.url}/v1/blobs/${digest}`, {
    method: "PUT",
    headers: {
      "x-api-key": API_KEY,
      "content-type": "application/octet-stream",
      expect: "100-continue",
    },
  });
  await once(upload, "continue");
  const lease = client.askLease("a", {}, { waitMs: 60_000 });
  await expect.poll(async () => (await client.status()).waiting).toBe(2);
  await rig.advance(1000);
  const followedAt = () => rig.redis.zscore(`${POOL_KEY}:runs:deadlines`, "r");
  const before = await followedAt();
  const page = client.results("r", { cursor: 0, waitMs: 60_000 });
  await expect.poll(followedAt).not.toBe(before);

  const drained = rig.drain(new AbortController().signal);
  expect([await lease, await page]).toMatchObject([{ state: "waiting" }, { results: [] }]);
  await expect(fetch(`${rig.url}/health`)).rejects.toThrow();
  const [reply] = await once(upload.end("hello"), "response");
  expect(reply.resume().statusCode).toBe(204);
  await drained;
});
