import { SchedulerClient } from "@slotpool/client";
import { Redis } from "ioredis";
import { expect, test } from "vitest";
import { containersOf } from "../support/node.ts";
import { hex, KEY, Pool } from "./support.ts";

const groupOf = (task: string): string => `${task}_${hex(8)}`;

async function poolOf(slots: number) {
  const pool = await Pool.forTest();
  const scheduler = await pool.addScheduler();
  const node = await pool.addNode(scheduler.url, { slots });
  await node.post("/setup", { dataset_name: "tasks" });
  const isAlive = async (id: string): Promise<boolean> => (await node.stdout(id, "echo")) === "\n";
  return { pool, scheduler, node, isAlive };
}

test("a session takes a reserved slot, else a free one, else fails; down gives each back", async () => {
  const { scheduler, node } = await poolOf(2);
  const group = groupOf("alpha");
  await scheduler.allocate(group, 1);
  const reserved = await node.started("alpha");
  expect(await scheduler.freeSlots()).toEqual([1]);
  const free = await node.started("alpha");
  expect(await scheduler.freeSlots()).toEqual([0]);
  expect(await node.post("/compose/up", { session_id: "third", task_name: "alpha" })).toEqual({
    status: 200,
    body: { success: false, session_id: "third", logs: expect.stringContaining("no slot") },
  });

  await node.down(reserved);
  expect(await scheduler.freeSlots()).toEqual([0]);
  await node.down(await node.started("alpha"));
  await node.down(free);
  expect(await scheduler.freeSlots()).toEqual([1]);
  expect(await scheduler.release(group)).toBe(1);
  expect(await scheduler.freeSlots()).toEqual([2]);
});

test("releasing a group ends what is surely its own, and nothing of another task's", async () => {
  const { scheduler, node, isAlive } = await poolOf(2);
  const [alpha, beta] = [groupOf("alpha"), groupOf("beta")];
  await scheduler.allocate(alpha, 1);
  await scheduler.allocate(beta, 1);
  const ofBeta = await node.started("beta");
  const forgotten = await node.started("alpha");
  await scheduler.release(alpha);

  expect(await scheduler.freeSlots()).toEqual([1]);
  await expect.poll(() => containersOf(node.nodeId)).toHaveLength(1);
  expect(await isAlive(ofBeta)).toBe(true);
  // The pool ended it, so that must not look like a command's own failure.
  expect((await node.exec(forgotten, "true")).status).toBe(500);
  expect((await node.down(forgotten)).body.success).toBe(true);
});

test.each([
  ["one task", groupOf("alpha"), groupOf("alpha")],
  ["any name", "first", "second"],
])("of two groups of %s, the other keeps its session and its slots", async (_, first, second) => {
  const { scheduler, node, isAlive } = await poolOf(4);
  await scheduler.allocate(first, 2);
  await scheduler.allocate(second, 2);
  // It sits on a slot of the older group.
  const session = await node.started("alpha");
  expect(await scheduler.release(first)).toBe(2);

  expect((await scheduler.allocate(groupOf("beta"), 2)).status).toBe(200);
  const sessions = [session, await node.started("alpha")];
  sessions.push(await node.started("beta"), await node.started("beta"));
  expect(await Promise.all(sessions.map(isAlive))).toEqual([true, true, true, true]);
  await node.down(session);
  expect(await scheduler.freeSlots()).toEqual([0]);
  await node.started("alpha");
});

test("a session of no group spares another task's slots while it can, and outlives them", async () => {
  const { scheduler, node, isAlive } = await poolOf(2);
  const beta = groupOf("beta");
  await scheduler.allocate(beta, 1);
  await node.started("alpha");
  expect(await scheduler.freeSlots()).toEqual([0]);
  const borrower = await node.started("alpha");
  await scheduler.release(beta);
  expect(await scheduler.freeSlots()).toEqual([0]);
  expect(await isAlive(borrower)).toBe(true);
  await node.down(borrower);
  expect(await scheduler.freeSlots()).toEqual([1]);
});

test("sessions work while the scheduler is away, and one taken down then is freed later", async () => {
  const { pool, scheduler, node, isAlive } = await poolOf(2);
  const [kept, closed] = [await node.started("alpha"), await node.started("alpha")];
  await scheduler.close();
  expect(await isAlive(kept)).toBe(true);
  expect((await node.down(closed)).body.success).toBe(true);

  const listen = { host: "127.0.0.1", port: Number(new URL(scheduler.url).port) };
  const restarted = await pool.addScheduler({ listen });
  await expect.poll(() => restarted.freeSlots()).toEqual([1]);
  expect(await isAlive(kept)).toBe(true);
  const client = new SchedulerClient({ url: restarted.url, apiKey: KEY });
  expect((await client.status()).waiting).toBe(0);
});

test("when Redis comes back empty, a running session keeps its slot", async () => {
  const { pool, scheduler, node, isAlive } = await poolOf(2);
  const group = groupOf("alpha");
  await scheduler.allocate(group, 2);
  const session = await node.started("alpha");
  const redis = new Redis(pool.redisUrl);
  await redis.flushall().finally(() => redis.disconnect());

  await expect.poll(() => scheduler.freeSlots()).toEqual([1]);
  expect(await scheduler.release(group)).toBe(0);
  expect(await isAlive(session)).toBe(true);
  // It waits out the seconds in which the pool grants nothing.
  await node.down(await node.started("alpha"));
  await node.down(session);
  await expect.poll(() => scheduler.freeSlots()).toEqual([2]);
});
