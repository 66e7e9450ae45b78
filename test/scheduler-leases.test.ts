import { RemotePool } from "@slotpool/client";
import type { LeaseReply, LeaseRequest, SlotGrant, Waiting } from "@slotpool/protocol";
import { POOL_KEY } from "@slotpool/store";
import { expect, test } from "vitest";
import { busyKeys, startRig, type TestScheduler } from "./support/scheduler.ts";

const DEADLINES = `${POOL_KEY}:leases:deadlines`;
const recordOf = (leaseId: string): string => `${POOL_KEY}:lease:${leaseId}`;

const ask = (
  { client }: TestScheduler,
  id: string,
  request: LeaseRequest = {},
  waitMs = 0,
): Promise<LeaseReply> => client.askLease(id, request, { waitMs });

async function grants(
  scheduler: TestScheduler,
  id: string,
  request: LeaseRequest = {},
): Promise<SlotGrant[]> {
  const reply = await ask(scheduler, id, request, 30_000);
  if (reply.state !== "granted") throw new Error(`${id} waits: ${reply.reason}`);
  return reply.grants;
}

test("a repeated request gets the same lease, and a released one stays released", async () => {
  const rig = await startRig();
  await rig.report("n1");
  const [first, second] = await Promise.all([grants(rig, "a"), grants(rig, "a")]);
  expect(second).toEqual(first);
  expect((await rig.client.status()).nodes).toMatchObject([{ freeSlots: 1, healthy: true }]);
  await expect(ask(rig, "a", { slots: 2 })).rejects.toMatchObject({ code: "conflict" });

  for (const id of ["a", "a", "overtaken"]) await rig.client.releaseLease(id);
  await expect(ask(rig, "a")).rejects.toMatchObject({ code: "lease_ended" });
  await expect(ask(rig, "overtaken")).rejects.toMatchObject({ code: "lease_ended" });
  expect(await rig.report("n1", {}, { holdings: first })).toEqual(["a"]);
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a group holds nothing until all of it fits, and then spans nodes", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await rig.report("n2");
  await grants(rig, "small");
  expect(await ask(rig, "group", { slots: 4 })).toEqual({
    state: "waiting",
    place: 1,
    reason: "Waiting for 4 slots: 3 of 4 are free.",
  });
  const waiting = grants(await rig.another(), "group", { slots: 4 });
  await rig.client.releaseLease("small");
  const seats = (await waiting).map(({ nodeId, slot }) => `${nodeId}/${slot}`);
  expect(seats.sort()).toEqual(["n1/0", "n1/1", "n2/0", "n2/1"]);
});

test("waits for the first node, and refuses what no node could ever hold", async () => {
  const rig = await startRig();
  const big = { resources: { cpus: 8 } };
  expect(await ask(rig, "early", big)).toMatchObject({ reason: expect.stringMatching(/No node/) });
  await rig.report("n1");
  await expect(ask(rig, "early", big, 30_000)).rejects.toThrow(/8 CPUs can never fit.* 4\./);
  await expect(ask(rig, "late", { slots: 3 })).rejects.toMatchObject({ code: "never_fits" });
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("counts stated memory, and gives each waiter its place", async () => {
  const rig = await startRig();
  await rig.report("n1", { slots: 8 });
  const resources = { memoryMiB: 3000, cpus: 0.1 };
  await grants(rig, "holder", { resources });
  expect(await ask(rig, "b", { resources })).toMatchObject({
    place: 1,
    reason: expect.stringMatching(/CPUs or memory/),
  });
  expect(await ask(rig, "c", { resources })).toMatchObject({ place: 2 });
  expect(await ask(rig, "urgent", { resources, priority: 5 })).toMatchObject({ place: 1 });
  expect(await ask(rig, "c", { resources })).toMatchObject({ place: 3 });
  expect(await grants(rig, "tiny", { label: "half a pair \ud83d" })).toHaveLength(1);
  await rig.client.releaseLease("holder");
  expect(await grants(rig, "urgent", { resources, priority: 5 })).toMatchObject([{ resources }]);
});

test("a holder or waiter that stops asking expires, and one that renews does not", async () => {
  const rig = await startRig(200_000);
  await rig.report("n1");
  const holdings = [...(await grants(rig, "kept")), ...(await grants(rig, "dropped"))];
  await ask(rig, "gone", { slots: 2 });
  for (let step = 0; step < 10; step++) {
    await rig.advance(21_000);
    await rig.report("n1");
    expect(await rig.client.renewLeases(["kept"])).toEqual({ stop: [], unknown: [] });
  }
  await expect.poll(() => rig.report("n1", {}, { holdings })).toEqual(["dropped"]);
  await expect.poll(async () => (await rig.client.status()).waiting).toBe(0);
  const { stop } = await rig.client.renewLeases(["kept", "dropped"]);
  expect(stop).toEqual([
    {
      leaseId: "dropped",
      error: { code: "lease_ended", message: "The lease was not renewed for 200 s." },
    },
  ]);
});

test("a grant that is handed to a waiter is the stored one, and starts the lease's time", async () => {
  const rig = await startRig();
  await rig.report("n1", { slots: 1 });
  await grants(rig, "holder");
  const deadline = async (id: string): Promise<number> =>
    Number(await rig.redis.zscore(DEADLINES, id));
  const shorten = (id: string): Promise<unknown> => rig.redis.zincrby(DEADLINES, -300_000, id);
  const heard = grants(rig, "heard");
  await expect.poll(() => deadline("heard")).toBeGreaterThan(0);
  await ask(rig, "absent");
  await Promise.all(["heard", "absent"].map(shorten));
  const before = await deadline("absent");

  await rig.client.releaseLease("holder");
  const handed = await heard;
  expect(await deadline("heard")).toBeGreaterThanOrEqual(600_000);
  expect(await grants(rig, "heard")).toEqual(handed);

  await rig.client.releaseLease("heard");
  await expect.poll(() => rig.redis.hget(`${POOL_KEY}:lease:absent`, "state")).toBe("granted");
  expect(await deadline("absent")).toBe(before);
});

test("a lease that has been renewed before is renewed unread, until it ends or Redis is lost", async () => {
  const rig = await startRig();
  const other = await rig.another();
  await rig.report("n1");
  for (const id of ["kept", "ended"]) await grants(rig, id);
  const renew = (): Promise<unknown> => rig.client.renewLeases(["kept", "ended"]);
  await renew();

  await rig.redis.zadd(DEADLINES, 300_000, "kept", 300_000, "ended");
  // Redis refuses to read this as a record.
  await rig.redis.multi().rename(recordOf("kept"), "aside").set(recordOf("kept"), "").exec();
  expect(await renew()).toEqual({ stop: [], unknown: [] });
  expect(Number(await rig.redis.zscore(DEADLINES, "kept"))).toBeGreaterThanOrEqual(600_000);
  await rig.redis.rename("aside", recordOf("kept"));

  await other.client.releaseLease("ended");
  expect(await renew()).toMatchObject({ stop: [{ leaseId: "ended" }], unknown: [] });
  expect(await rig.redis.zrange(DEADLINES, "0", "-1")).toEqual(["kept"]);

  // A late request puts the lost lease back in the line, where it has a deadline again.
  await rig.wipe();
  await ask(rig, "kept");
  expect(await rig.client.renewLeases(["kept"])).toEqual({ stop: [], unknown: ["kept"] });
});

test.for([
  ["soon", 700_000, 200_000],
  ["later", 1_000_000, 500_000],
] as const)(
  "repeated renewals stop at a maximum life that ends %s",
  async ([, endsAtMs, laterMs]) => {
    const rig = await startRig();
    await rig.report("n1");
    await grants(rig, "a");
    await rig.redis.hset(recordOf("a"), "endsAtMs", endsAtMs);
    await rig.client.renewLeases(["a"]);
    // So that the node is not lost meanwhile.
    await rig.redis.zadd(`${POOL_KEY}:nodes:seen`, endsAtMs, "n1");
    await rig.advance(laterMs);
    await rig.client.renewLeases(["a"]);
    expect(Number(await rig.redis.zscore(DEADLINES, "a"))).toBe(endsAtMs);
  },
);

test("among many leases, a deadline still falls due at its own millisecond", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await grants(rig, "a");
  await Promise.all(Array.from({ length: 256 }, (_, at) => ask(rig, `w${at}`, { slots: 2 })));
  await rig.redis.hset(recordOf("a"), "endsAtMs", 400_000);
  await rig.client.renewLeases(["a"]);
  const score = Number(await rig.redis.zscore(DEADLINES, "a"));
  expect([Math.floor(score), Math.ceil(score)]).toEqual([399_999, 400_000]);
});

test("renewal does not carry a lease past its maximum life", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await grants(rig, "a");
  await rig.redis.hset(`${POOL_KEY}:lease:a`, "endsAtMs", 0);
  await expect
    .poll(async () => (await rig.client.renewLeases(["a"])).stop[0]?.error.message)
    .toMatch(/maximum life of 86400 s/);
});

test("a node that is unwell or silent gets no work, and a lost one loses its leases", async () => {
  const rig = await startRig();
  await rig.report("n1", {}, { problem: "Its engine is down." });
  expect(await ask(rig, "a")).toMatchObject({ reason: expect.stringContaining("engine is down") });
  await rig.report("n1");
  await grants(rig, "a");

  await rig.advance(9000);
  expect(await ask(rig, "b")).toMatchObject({ reason: expect.stringContaining("no report") });
  expect(await rig.client.renewLeases(["a"])).toEqual({ stop: [], unknown: [] });
  await rig.advance(60_000);
  await expect
    .poll(async () => (await rig.client.renewLeases(["a"])).stop[0]?.error.message)
    .toBe("Node n1 sent no report for 60 s.");

  await rig.client.releaseLease("b");
  await rig.advance(600_000);
  await expect.poll(async () => (await rig.client.status()).nodes).toEqual([]);
  expect(await rig.redis.keys("*:node:*")).toEqual([]);
});

test("a node that shrinks gives out only the slots that it still has", async () => {
  const rig = await startRig();
  await rig.report("n1", { slots: 3 });
  await grants(rig, "all", { slots: 3 });
  await rig.report("n1", { slots: 1 });
  await rig.client.releaseLease("all");
  for (const id of ["a", "b"]) {
    expect(await grants(rig, id)).toMatchObject([{ slot: 0 }]);
    await rig.client.releaseLease(id);
  }
});

test("fences rise from grant to grant, also across a wipe of Redis", async () => {
  const rig = await startRig();
  let last = 0;
  for (const id of ["a", "b", "wiped", "ahead"]) {
    await rig.report("n1", { slots: 1 });
    const [grant] = (await grants(rig, id)) as [SlotGrant];
    expect(grant.fence).toBeGreaterThan(last);
    last = grant.fence;
    await rig.client.releaseLease(id);
    if (id === "b") await rig.wipe().then(() => rig.advance(5000));
    if (id === "wiped") {
      last += 1e9;
      // A grant that Redis lost, made while its clock was ahead, of a lease that is over by now.
      await rig.client.releaseLease("lost");
      const holdings = [{ ...grant, leaseId: "lost", fence: last }];
      await rig.report("n1", { slots: 1 }, { holdings });
    }
  }
});

test("a full line is busy, with the time to try again", async () => {
  const rig = await startRig();
  await rig.redis.hset(POOL_KEY, "waitingLeases", 100_000);
  const reply = await fetch(`${rig.url}/v1/leases/a`, {
    method: "PUT",
    headers: { "x-api-key": rig.client.apiKey, "content-type": "application/json" },
    body: "{}",
  });
  expect([reply.status, reply.headers.get("retry-after")]).toEqual([429, "1"]);
  expect(await reply.text()).toContain("100000 leases");
});

test("two schedulers under a crowd never give a slot to two holders", async () => {
  const rig = await startRig();
  const pools = [new RemotePool(rig.client), new RemotePool((await rig.another()).client)];
  const report = (): Promise<unknown> =>
    Promise.all(["n1", "n2"].map((id) => rig.report(id, { slots: 3 })));
  await report();
  const held = new Set<string>();
  await Promise.all(
    Array.from({ length: 60 }, async (_, i) => {
      const lease = await (pools[i % 2] as RemotePool).acquire({
        slots: 1 + (i % 4),
        tenant: `t${i % 3}`,
      });
      const seats = lease.slots.map(({ grant }) => `${grant.nodeId}/${grant.slot}`);
      expect(seats.filter((seat) => held.has(seat))).toEqual([]);
      for (const seat of seats) held.add(seat);
      await report();
      for (const seat of seats) held.delete(seat);
      await lease.release();
    }),
  );
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("RemotePool withdraws an aborted request, and releases everything on close", async () => {
  const rig = await startRig();
  await rig.report("n1", { slots: 1 });
  const pool = new RemotePool(rig.client);
  await pool.acquire({});
  const stop = new AbortController();
  const heard: Waiting[] = [];
  const onWait = (waiting: Waiting): void => {
    heard.push(waiting);
    stop.abort(new Error("enough"));
  };
  await expect(pool.acquire({}, { signal: stop.signal, onWait })).rejects.toThrow("enough");
  expect(heard).toMatchObject([{ place: 1 }]);
  expect((await rig.client.status()).waiting).toBe(0);

  const waiter = pool.acquire({}).catch((error) => error.code);
  await expect.poll(async () => (await rig.client.status()).waiting).toBe(1);
  await pool.close();
  expect(await waiter).toBe("cancelled");
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("RemotePool renews its leases, and signals one that the scheduler ends", async () => {
  const rig = await startRig(10_000);
  await rig.report("n1");
  const pool = new RemotePool(rig.client);
  const lease = await pool.acquire({});
  const deadline = async (): Promise<number> => Number(await rig.redis.zscore(DEADLINES, lease.id));
  const first = await deadline();
  await expect.poll(deadline).toBeGreaterThan(first);
  await rig.client.releaseLease(lease.id);
  await expect.poll(() => lease.signal.reason).toMatchObject({ code: "lease_ended" });
  await pool.close();
});
