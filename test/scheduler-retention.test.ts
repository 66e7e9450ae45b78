import { appendFile, readdir, rm, utimes } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { openFolderStore, POOL_KEY } from "@slotpool/store";
import { expect, test } from "vitest";
import { claimNext, report, runOf } from "./support/attempts.ts";
import { outcomeOf, type Rig, shortTask, startRig } from "./support/scheduler.ts";

const LONG_AGO = new Date(Date.now() - 8 * 86_400_000);

const put = (rig: Rig, text: string): Promise<string> =>
  rig.client.blobs.put(Readable.from([Buffer.from(text)]));

async function files(rig: Rig): Promise<string[]> {
  const entries = await readdir(rig.dataDir, { recursive: true, withFileTypes: true }).catch(
    () => undefined,
  );
  // A sweep may remove a folder while it is being read.
  if (!entries) return files(rig);
  return entries
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .sort();
}

/** Leaves out the keys that Redis itself expires, and BullMQ's, whose jobs no runner takes here. */
async function lastingKeys({ redis }: Rig): Promise<string[]> {
  const keys = (await redis.keys("*")).filter((key) => !key.includes(":bull:"));
  const lives = await Promise.all(keys.map((key) => redis.pttl(key)));
  return keys.filter((key, i) => lives[i] === -1 && !key.endsWith(":fences")).sort();
}

async function backdate(rig: Rig, isOld: (path: string) => boolean = () => true): Promise<void> {
  for (const path of (await files(rig)).filter(isOld)) await utimes(path, LONG_AGO, LONG_AGO);
}

/** Brings the next sweep forward. */
const sweep = (rig: Rig): Promise<number> => rig.redis.hdel(POOL_KEY, "turn:retention");

/** Submits a run with a blob of its own, and records some results, each with one too. */
async function run(rig: Rig, id: string, rollouts: number, recorded = rollouts): Promise<string[]> {
  const blobs = [await put(rig, id)];
  const task = shortTask("t", { setup: { files: blobs[0] } });
  await rig.client.submitRun(id, {
    ...runOf(1),
    secrets: { modelApiKey: "k" },
    groups: [{ task, rollouts }],
  });
  for (let i = 0; i < recorded; i++) {
    const attempt = await claimNext(rig);
    const files = await put(rig, attempt.rolloutId);
    await rig.client.finishAttempt(attempt.id, { ...outcomeOf(attempt.claim, 1), files });
    blobs.push(files);
  }
  return blobs;
}

async function start(): Promise<Rig> {
  const rig = await startRig();
  await expect.poll(() => rig.redis.hexists(POOL_KEY, "turn:retention")).toBe(1);
  return rig;
}

test("under two schedulers, Redis and the store return to where they began", async () => {
  const rig = await start();
  await rig.another();
  await report(rig);
  const before = [await lastingKeys(rig), await files(rig)];
  await run(rig, "finished", 3);
  await run(rig, "cancelled", 40, 0);
  await rig.client.cancelRun("cancelled");
  await put(rig, "never used");
  await expect
    .poll(async () => (await files(rig)).filter((path) => /\/(live|drafts)\//.test(path)))
    .toEqual([]);
  await backdate(rig);
  await sweep(rig);
  await expect.poll(async () => [await lastingKeys(rig), await files(rig)]).toEqual(before);
  await expect(rig.client.runStatus("finished")).rejects.toMatchObject({ code: "not_found" });

  // The id is free again, whatever a scheduler has cached.
  await run(rig, "finished", 4);
  expect((await rig.client.results("finished", { cursor: 0, waitMs: 0 })).results).toHaveLength(4);
});

test("old blobs stay while a kept run refers to them, or somebody asks for them", async () => {
  const rig = await start();
  const kept = [
    ...(await run(rig, "recent", 1)),
    ...(await run(rig, "live", 2, 1)),
    await put(rig, "asked for"),
  ];
  await put(rig, "unused");
  // A damaged record neither stops the sweep nor loses its blob.
  await appendFile(join(rig.dataDir, "store/records/runs/recent/results/0-0.json"), "{{");
  await backdate(rig, (path) => !path.includes("/ended/"));
  await put(rig, "asked for");
  await sweep(rig);
  const { blobs } = await openFolderStore(join(rig.dataDir, "store"));
  const digests = async (): Promise<string[]> =>
    (await Readable.from(blobs.list()).toArray()).map(({ digest }) => digest).sort();
  await expect.poll(digests).toEqual(kept.sort());
  expect((await rig.client.listRuns()).total).toBe(2);
});

test("a removal that a crash cut short is finished, and its run does not come back", async () => {
  const rig = await start();
  const before = await files(rig);
  await run(rig, "r", 2);
  for (const key of ["ended/r.json", "runs/r/results/0-0.json"])
    await rm(join(rig.dataDir, "store/records", key));
  await rig.wipe();
  await expect.poll(() => rig.redis.hexists(POOL_KEY, "turn:retention")).toBe(1);
  expect(await rig.client.listRuns()).toEqual({ runs: [], total: 0 });
  await backdate(rig);
  await sweep(rig);
  await expect.poll(() => files(rig)).toEqual(before);
});
