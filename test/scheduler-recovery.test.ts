import { join } from "node:path";
import { RemotePool, SchedulerClient } from "@slotpool/client";
import type { LeaseRequest, SlotGrant } from "@slotpool/protocol";
import { openFolderStore, POOL_KEY } from "@slotpool/store";
import { describe, expect, onTestFinished, test } from "vitest";
import { BOUNDS } from "../apps/scheduler/src/bounds.ts";
import { claimNext, finish, finishNext, report, runOf } from "./support/attempts.ts";
import {
  API_KEY,
  allResults,
  busyKeys,
  outcomeOf,
  type Rig,
  startRig,
} from "./support/scheduler.ts";

const ask = (rig: Rig, id: string, request: LeaseRequest = {}) =>
  rig.client.askLease(id, request, { waitMs: 0 });

async function grants(rig: Rig, id: string, request: LeaseRequest = {}): Promise<SlotGrant[]> {
  await expect.poll(() => ask(rig, id, request)).toMatchObject({ state: "granted" });
  return ((await ask(rig, id, request)) as { grants: SlotGrant[] }).grants;
}

const freeSlots = async (rig: Rig): Promise<number[]> =>
  (await rig.client.status()).nodes.map((node) => node.freeSlots);

const settle = (rig: Rig): Promise<void> => rig.advance(BOUNDS.settleMs);

/** Each gives the way to lose what Redis learns from then on. */
const LOSSES: [string, (rig: Rig) => Promise<() => Promise<void>>][] = [
  ["empty", async (rig) => rig.wipe],
  ["stale", (rig) => rig.snapshot()],
];

describe.each(LOSSES)("when Redis comes back %s to two schedulers", (_name, prepare) => {
  async function start(): Promise<Rig> {
    const rig = await startRig();
    await rig.another();
    return rig;
  }

  test("nodes' reports bring back a lease that spans them, and no slot is given twice", async () => {
    const rig = await start();
    for (const id of ["n1", "n2"]) await rig.report(id);
    await grants(rig, "old", { slots: 4 });
    const lose = await prepare(rig);
    await rig.client.releaseLease("old");
    const held = await grants(rig, "a", { slots: 3 });
    const reportHeld = (id: string) =>
      rig.report(id, {}, { holdings: held.filter(({ nodeId }) => nodeId === id) });
    await lose();

    expect(await rig.client.renewLeases(["a"])).toEqual({ stop: [], unknown: ["a"] });
    expect(await ask(rig, "b", { slots: 4 })).toMatchObject({
      reason: expect.stringContaining("lost its data"),
    });
    await settle(rig);
    expect(await reportHeld("n1")).toEqual([]);
    // One node could never hold it, but another may be on its way.
    await expect
      .poll(() => ask(rig, "b", { slots: 4 }))
      .toMatchObject({ reason: expect.stringContaining("4 slots") });
    expect(await reportHeld("n2")).toEqual([]);
    expect(await grants(rig, "a", { slots: 3 })).toEqual(expect.arrayContaining(held));
    expect(await freeSlots(rig)).toEqual([0, 1]);

    await rig.client.releaseLease("a");
    expect(await grants(rig, "b", { slots: 4 })).toHaveLength(4);
    await rig.client.releaseLease("b");
    expect(await busyKeys(rig.redis)).toEqual([]);
  });

  test("a holder reclaims slots that no node has seen, unless a later grant has them", async () => {
    const rig = await start();
    await rig.report("n1");
    const lose = await prepare(rig);
    const stale = await grants(rig, "stale", { slots: 2 });
    await rig.client.releaseLease("stale");
    const pool = new RemotePool(rig.client);
    onTestFinished(() => pool.close());
    const lease = await pool.acquire({});
    await lose();

    await rig.report("n1");
    await expect.poll(() => freeSlots(rig)).toEqual([1]);
    await rig.client.reclaimLeases([{ grants: stale }]);
    expect(await rig.client.renewLeases([lease.id, "stale"])).toMatchObject({
      stop: [{ leaseId: "stale" }],
      unknown: [],
    });
    expect([lease.signal.aborted, await freeSlots(rig)]).toEqual([false, [1]]);
  });

  test("a run goes on with its results, secrets and attempts, and its follower misses none", async () => {
    const rig = await start();
    const secrets = { modelApiKey: "sk-hush", variables: {} };
    await rig.client.submitRun("r", { ...runOf(5), secrets });
    const first = await claimNext(rig);
    const second = await claimNext(rig);
    const lose = await prepare(rig);
    const [early, late] = [first, second].sort((a, b) => a.receipt.rollout - b.receipt.rollout);
    await finish(rig, late, 1);
    await finish(rig, await claimNext(rig), 1);
    await finish(rig, early, "model_timeout");
    const running = [await claimNext(rig), await claimNext(rig)];
    const follower = rig.client.follow("r")[Symbol.asyncIterator]();
    const seen = [...(await follower.next()).value.results];
    await lose();

    expect(await rig.client.runStatus("r")).toMatchObject({ recorded: 2, running: 0, waiting: 3 });
    const hasty = new SchedulerClient({ url: rig.url, apiKey: API_KEY, patienceMs: 0 });
    await expect(
      hasty.finishAttempt(running[0].id, outcomeOf(running[0].claim, 1)),
    ).rejects.toMatchObject({
      code: "scheduler_unreachable",
    });
    const leaseIds = running.map(({ id }) => id);
    await rig.report("n1", {}, { holdings: [running[0].grant] });
    expect(await rig.client.reportRunner({ runnerId: "r1", capacity: 8, leaseIds })).toMatchObject({
      stop: [],
      unknown: leaseIds,
    });
    await rig.client.reclaimLeases(running.map(({ held }) => held));
    expect(await rig.client.runStatus("r")).toMatchObject({ running: 2, waiting: 1 });
    for (const attempt of running) await finish(rig, attempt, 1);
    await settle(rig);
    const last = await claimNext(rig);
    expect(last).toMatchObject({ rolloutId: "r-0-4", secrets });
    await finish(rig, last, 1);

    for await (const step of { [Symbol.asyncIterator]: () => follower }) seen.push(...step.results);
    const rows = seen.map(({ index, earlierFailures }) => `${index}:${earlierFailures.length}`);
    expect(rows.sort()).toEqual(["0:1", "1:0", "2:0", "3:0", "4:0"]);
    expect(await busyKeys(rig.redis)).toEqual([]);
  });

  test("ended and cancelled runs stay so, and a drained node stays drained", async () => {
    const rig = await start();
    await rig.client.submitRun("done", runOf(2));
    await rig.client.submitRun("stopped", runOf(2));
    const lose = await prepare(rig);
    for (const reward of [1, 0]) await finishNext(rig, reward);
    await claimNext(rig);
    await rig.client.drainNode("n1");
    expect(await rig.client.cancelRun("stopped")).toMatchObject({ state: "cancelling" });
    await lose();

    const stopped = await allResults(rig.client, "stopped");
    expect(stopped.map(({ result }) => result.failure?.cause)).toEqual(["cancelled", "cancelled"]);
    const { runs } = await rig.client.listRuns();
    expect(runs.map(({ id, state }) => `${id} ${state}`).sort()).toEqual([
      "done finished",
      "stopped cancelled",
    ]);
    expect(
      (await allResults(rig.client, "done")).map(({ result }) => result.reward).sort(),
    ).toEqual([0, 1]);
    await settle(rig);
    await rig.report("n1");
    expect(await ask(rig, "a")).toMatchObject({ reason: expect.stringContaining("drained") });
  });
});

test("a node that a stale Redis remembers gets no work until it reports", async () => {
  const rig = await startRig();
  await rig.report("n1");
  const kept = await grants(rig, "kept");
  await (await rig.snapshot())();
  expect((await rig.client.status()).nodes).toMatchObject([
    { healthy: false, problem: expect.stringContaining("not reported since") },
  ]);
  await settle(rig);
  expect(await ask(rig, "a")).toMatchObject({ state: "waiting" });
  await rig.report("n1");
  await grants(rig, "a");
  expect(await grants(rig, "kept")).toEqual(kept);
});

test("an adopted lease expires if nobody renews it, unless it has a life of its own", async () => {
  const rig = await startRig(30_000);
  await rig.report("n1");
  const [long] = await grants(rig, "long");
  const holdings = [
    { ...long, ttlMs: 7_200_000, maxLifeMs: 7_200_000 },
    ...(await grants(rig, "short")),
  ];
  await rig.wipe();
  expect(await rig.report("n1", {}, { holdings })).toEqual([]);
  await rig.advance(31_000);
  await expect.poll(() => rig.report("n1", {}, { holdings })).toEqual(["short"]);
  await rig.advance(31_000);
  expect(await rig.report("n1", {}, { holdings })).toEqual(["short"]);
  expect(await rig.client.renewLeases(["never"])).toMatchObject({
    stop: [{ leaseId: "never" }],
    unknown: [],
  });
});

test("a follower whose cursor is of another epoch is started again", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(3));
  const [a, b] = [await claimNext(rig), await claimNext(rig)].sort(
    (x, y) => x.receipt.rollout - y.receipt.rollout,
  );
  await finish(rig, b, 1);
  const { cursor, epoch } = await rig.client.results("r", { cursor: 0, waitMs: 0 });
  await finish(rig, a, 1);
  await rig.wipe();
  const page = await rig.client.results("r", { cursor, epoch, waitMs: 0 });
  expect(page).toMatchObject({ cursor: 2, results: [{ index: 0 }, { index: 1 }] });
});

test("a submission that was stored but never reached Redis is found, and can be cancelled", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1));
  await rig.client.listRuns();
  const { records } = await openFolderStore(join(rig.dataDir, "store"));
  for (const kind of ["manifests", "live"]) {
    const text = (await records.read(`${kind}/r.json`)) ?? "";
    for (const id of ["asked", "unasked"]) await records.create(`${kind}/${id}.json`, text);
  }
  await rig.client.cancelRun("asked");
  await rig.advance(60_000);
  await expect
    .poll(async () =>
      (await rig.client.listRuns()).runs.map(({ id, state }) => `${id} ${state}`).sort(),
    )
    .toEqual(["asked cancelled", "r running", "unasked running"]);
});

test("under a new key, a run whose secrets are lost is cancelled, and the others go on", async () => {
  const rig = await startRig();
  await rig.client.submitRun("secret", { ...runOf(1), secrets: { modelApiKey: "sk-hush" } });
  for (const id of ["plain", "damaged"]) await rig.client.submitRun(id, runOf(1));
  await rig.close();
  const { records } = await openFolderStore(join(rig.dataDir, "store"));
  await records.remove("manifests/damaged.json");
  await records.create("manifests/damaged.json", "{");
  await rig.redis.flushall();
  const { url } = await rig.another({ apiKey: "another-key" });
  const client = new SchedulerClient({ url, apiKey: "another-key" });
  expect((await allResults(client, "secret"))[0].result.failure?.message).toContain(
    "another API key",
  );
  expect(await client.runStatus("plain")).toMatchObject({ state: "running" });
});

test("nothing acts on a replica", async () => {
  const rig = await startRig();
  await report(rig);
  // Of itself, so that it never gets a master's data.
  await rig.redis.replicaof("127.0.0.1", new URL(rig.redisUrl).port);
  const hasty = new SchedulerClient({ url: rig.url, apiKey: API_KEY, patienceMs: 0 });
  await expect(hasty.status()).rejects.toMatchObject({ code: "scheduler_unreachable" });
  const epoch = await rig.redis.hget(POOL_KEY, "epoch");
  await rig.redis.replicaof("NO", "ONE");
  expect((await rig.client.status()).nodes).toMatchObject([{ healthy: false }]);
  expect(await rig.redis.hget(POOL_KEY, "epoch")).not.toBe(epoch);
});
