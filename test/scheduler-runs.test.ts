import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { SchedulerClient } from "@slotpool/client";
import type { Cause } from "@slotpool/protocol";
import { openFolderStore, POOL_KEY } from "@slotpool/store";
import { expect, test } from "vitest";
import { claimJob, claimNext, finish, finishNext, report, runOf } from "./support/attempts.ts";
import {
  allResults,
  busyKeys,
  newClaim,
  outcomeOf,
  type Rig,
  shortTask,
  startRig,
} from "./support/scheduler.ts";

async function expire(rig: Rig, leaseId: string): Promise<void> {
  await rig.redis.zadd(`${POOL_KEY}:leases:deadlines`, 0, leaseId);
  await expect.poll(() => rig.redis.hget(`${POOL_KEY}:lease:${leaseId}`, "state")).toBe("ended");
}

test("each rollout gets one result, and a group that can never fit does not stop the rest", async () => {
  const rig = await startRig();
  const groups = [
    { task: shortTask("a"), rollouts: 2 },
    { task: shortTask("huge", { resources: { memoryMiB: 9000 } }), rollouts: 2 },
    { task: shortTask("b"), rollouts: 1 },
  ];
  await rig.report("n1");
  await rig.client.submitRun("r", { ...runOf(1), groups });
  const following = allResults(rig.client, "r");
  for (let i = 0; i < 3; i++) await finishNext(rig, 1);
  const rows = (await following).map(
    ({ group, index, taskName, result }) =>
      `${group} ${index} ${taskName} ${result.failure?.cause ?? result.reward}`,
  );
  expect(rows.sort()).toEqual([
    "0 0 a 1",
    "0 1 a 1",
    "1 0 huge never_fits",
    "1 1 huge never_fits",
    "2 0 b 1",
  ]);
  const done = { id: "r", state: "finished", total: 5, recorded: 5, waiting: 0, running: 0 };
  expect(await rig.client.listRuns()).toMatchObject({ total: 1, runs: [done] });
  expect(await rig.client.cancelRun("r")).toMatchObject(done);
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a submission is safe to repeat, and names what is wrong with it", async () => {
  const { client } = await startRig();
  const status = await client.submitRun("r", runOf(2));
  expect(await client.submitRun("r", runOf(2))).toEqual(status);
  await expect(client.submitRun("r", runOf(3))).rejects.toMatchObject({ code: "conflict" });
  await expect(client.runStatus("other")).rejects.toMatchObject({ code: "not_found" });

  const files = "0".repeat(64);
  const lacking = [{ task: shortTask("t", { setup: { files } }), rollouts: 1 }];
  await expect(client.submitRun("b", { ...runOf(1), groups: lacking })).rejects.toThrow(files);
  const many = Array(11).fill({ task: shortTask("t"), rollouts: 100_000 });
  await expect(client.submitRun("b", { ...runOf(1), groups: many })).rejects.toThrow(
    /limits are 1000000/,
  );
  expect(await client.submitRun("b", runOf(1))).toMatchObject({ state: "running" });
});

test("waiting rollouts cost no keys, and get slots only as runners have room", async () => {
  const rig = await startRig();
  await rig.report("n1");
  const status = await rig.client.submitRun("r", runOf(100_000));
  expect(status).toMatchObject({
    waiting: 100_000,
    waitReason: expect.stringMatching(/No runner/),
  });
  expect(await rig.redis.dbsize()).toBeLessThan(30);
  await report(rig, 1);
  await expect
    .poll(() => rig.client.runStatus("r"))
    .toMatchObject({ running: 1, waitReason: expect.stringMatching(/runner is busy/) });
  expect(await rig.client.askLease("a", {}, { waitMs: 0 })).toMatchObject({ state: "granted" });
  expect(await rig.client.askLease("b", {}, { waitMs: 0 })).toMatchObject({ place: 100_000 });
});

test("a second delivery of a job cannot claim, finish or return its attempt", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1));
  const { id, claim } = await claimNext(rig);
  const other = newClaim();
  await expect(rig.client.claimAttempt(id, other)).rejects.toMatchObject({ code: "conflict" });
  await expect(rig.client.finishAttempt(id, outcomeOf(other, 1))).rejects.toMatchObject({
    code: "conflict",
  });
  await rig.client.handBackAttempt(id, other);
  expect(await rig.client.claimAttempt(id, claim)).toMatchObject({ rolloutId: "r-0-0" });
});

test.each<[(number | Cause)[], number | Cause]>([
  [["node_lost", "engine_failed", 0], 0],
  [["node_lost", "node_lost", "model_timeout"], "model_timeout"],
  [["setup_failed"], "setup_failed"],
])("attempts that end in %j give %j", async (ends, expected) => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1));
  for (const end of ends) await finishNext(rig, end);
  const [recorded] = await allResults(rig.client, "r");
  expect(recorded?.result.failure?.cause ?? recorded?.result.reward).toBe(expected);
  expect(recorded?.earlierFailures.map(({ cause }) => cause)).toEqual(ends.slice(0, -1));
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("an expired lease brings the next attempt, and the stale one's result is refused", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(1, 2));
  const stale = await claimNext(rig);
  await expire(rig, stale.id);
  const last = await claimNext(rig);
  await expect(rig.client.finishAttempt(stale.id, outcomeOf(stale.claim, 1))).rejects.toMatchObject(
    {
      code: "lease_ended",
    },
  );
  await expire(rig, last.id);
  expect(await allResults(rig.client, "r")).toMatchObject([
    {
      result: { reward: null, failure: { cause: "lease_ended" } },
      earlierFailures: [{ cause: "lease_ended" }],
    },
  ]);
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a lost job or a hand-back uses up no attempt", async () => {
  const rig = await startRig();
  await report(rig);
  await rig.client.submitRun("r", runOf(1, 1));
  await expire(rig, await rig.nextJob());
  const { id, claim } = await claimNext(rig);
  await rig.client.handBackAttempt(id, claim);
  await finishNext(rig, 1);
  expect(await allResults(rig.client, "r")).toMatchObject([
    { result: { reward: 1 }, earlierFailures: [] },
  ]);
});

test("a result that was stored just before a crash stands, and its rollout is not run again", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(2));
  await report(rig, 1);
  const running = await claimJob(rig);
  const { result } = outcomeOf(newClaim(), 0.5);
  const stored = {
    version: 1,
    group: 0,
    index: 0,
    taskName: "t",
    result,
    earlierFailures: [],
    files: null,
  };
  const { records } = await openFolderStore(join(rig.dataDir, "store"));
  const both = [stored, { ...stored, index: 1 }];
  for (const each of both)
    await records.create(`runs/r/results/0-${each.index}.json`, JSON.stringify(each));
  await finish(rig, running, 1);
  await expect(rig.client.claimAttempt(await rig.nextJob(), newClaim())).rejects.toThrow(
    "has its result",
  );
  expect(await allResults(rig.client, "r")).toEqual(both);
});

test("cancelling stops attempts, and gives every rollout one result", async () => {
  const rig = await startRig();
  await rig.another();
  await rig.client.submitRun("r", runOf(150));
  const { id, claim } = await claimNext(rig);
  expect(await rig.client.cancelRun("r")).toMatchObject({ state: "cancelling", running: 1 });
  const { stop } = await rig.client.reportRunner({ runnerId: "r1", capacity: 8, leaseIds: [id] });
  expect(stop).toMatchObject([{ leaseId: id, error: { code: "cancelled" } }]);
  await rig.client.finishAttempt(id, outcomeOf(claim, "node_lost"));

  const results = await allResults(rig.client, "r");
  expect(new Set(results.map(({ index }) => index)).size).toBe(150);
  expect(new Set(results.map(({ result }) => result.failure?.cause))).toEqual(
    new Set(["cancelled"]),
  );
  expect(await rig.client.runStatus("r")).toMatchObject({ state: "cancelled", recorded: 150 });
  expect((await rig.client.status()).waiting).toBe(0);
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a run that nobody follows is cancelled, and one that is followed is not", async () => {
  const rig = await startRig();
  for (const id of ["left", "followed"])
    await rig.client.submitRun(id, { ...runOf(1), abandonAfterMs: 300_000 });
  await rig.advance(200_000);
  await rig.client.results("followed", { cursor: 0, waitMs: 0 });
  await rig.advance(200_000);
  await expect
    .poll(async () =>
      (await rig.client.listRuns()).runs.map(({ id, state }) => `${id} ${state}`).sort(),
    )
    .toEqual(["followed running", "left cancelled"]);
});

test("secrets reach the claim alone, and leave Redis and the store with their run", async () => {
  const rig = await startRig();
  const secrets = { modelApiKey: "sk-hush", variables: { TOKEN: "hush too" } };
  const replies: unknown[] = [await rig.client.submitRun("r", { ...runOf(1), secrets })];
  const records = async (): Promise<Record<string, string | undefined>> => {
    const { records } = await openFolderStore(join(rig.dataDir, "store"));
    const texts: Record<string, string | undefined> = {};
    for await (const { key } of records.list("")) texts[key] = await records.read(key);
    return texts;
  };
  replies.push(await records(), await rig.redis.get(`${POOL_KEY}:run:r:secrets`));
  expect(await rig.redis.exists(`${POOL_KEY}:run:r:secrets`)).toBe(1);
  const { id, claim } = await claimNext(rig);
  expect((await rig.client.claimAttempt(id, claim)).secrets).toEqual(secrets);
  await rig.client.finishAttempt(id, outcomeOf(claim, 1));
  await rig.client.submitRun("r", { ...runOf(1), secrets });
  replies.push(await allResults(rig.client, "r"), await rig.client.listRuns());
  const stored = await records();
  const ofRun = Object.keys(stored).filter((key) => !key.startsWith("pool"));
  expect(ofRun.sort()).toEqual(["ended/r.json", "manifests/r.json", "runs/r/results/0-0.json"]);
  replies.push(stored);
  expect(JSON.stringify(replies)).not.toContain("hush");
  expect(await busyKeys(rig.redis)).toEqual([]);
});

test("a run whose secrets no key opens is cancelled, and never runs without them", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", { ...runOf(3), secrets: { modelApiKey: "sk-hush" } });
  await report(rig);
  const id = await rig.nextJob();
  await rig.close();
  const { url } = await rig.another({ apiKey: "another-key" });
  const client = new SchedulerClient({ url, apiKey: "another-key" });
  await expect(client.claimAttempt(id, newClaim())).rejects.toThrow("another API key");
  const causes = (await allResults(client, "r")).map(({ result }) => result.failure?.cause);
  expect(causes).toEqual(["cancelled", "cancelled", "cancelled"]);
});

test("a restarted scheduler posts the jobs left in the outbox, and finishes the run", async () => {
  const rig = await startRig();
  await rig.client.submitRun("r", runOf(2));
  const { id, claim } = await claimNext(rig);
  const unposted = await rig.nextJob();
  await rig.close();
  await rig.redis.del(await rig.redis.keys(`${POOL_KEY}:bull:*`));
  await rig.redis.sadd(`${POOL_KEY}:attempts:outbox`, unposted);

  const posting = rig.client.finishAttempt(id, outcomeOf(claim, 1));
  await rig.another({ port: Number(new URL(rig.url).port) });
  await posting;
  await expect.poll(() => rig.redis.exists(`${POOL_KEY}:bull:attempts:${unposted}`)).toBe(1);
  await rig.client.claimAttempt(unposted, claim);
  await rig.client.finishAttempt(unposted, outcomeOf(claim, 0));
  expect((await allResults(rig.client, "r")).map(({ result }) => result.reward)).toEqual([1, 0]);
});

test("blobs go up once and come back unchanged, and wrong bytes are refused", async () => {
  const { client, url } = await startRig();
  for (const bytes of [randomBytes(3_000_000), Buffer.alloc(0)]) {
    const digest = await client.blobs.put(Readable.from([bytes]));
    expect(await client.blobs.put(Readable.from([bytes]))).toBe(digest);
    expect(bytes.equals(await buffer(await client.blobs.open(digest)))).toBe(true);
  }
  const wrong = "0".repeat(64);
  const reply = await fetch(`${url}/v1/blobs/${wrong}`, {
    method: "PUT",
    headers: { "x-api-key": client.apiKey, "content-type": "application/octet-stream" },
    body: "other bytes",
  });
  expect([reply.status, await reply.text()]).toEqual([400, expect.stringContaining("SHA-256")]);
  await expect(client.blobs.open(wrong)).rejects.toMatchObject({ code: "not_found" });
});
