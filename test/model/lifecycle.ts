import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import type { HeldLease } from "@slotpool/protocol";
import { seatsOf } from "./state.ts";
import type { World } from "./world.ts";

export async function begin(world: World): Promise<void> {
  await world.pool.subject.reset();
  await rebuild(world, false);
  await world.pool.resume(false);
  await world.tick(0);
  await world.heartbeats(0);
}

export interface Loss {
  /** Redis goes back to the last backup, if there is one. Otherwise it is wiped. */
  isStale: boolean;
  /** Whether the scheduler that rebuilds had seen the pool at work. */
  isNoticed: boolean;
  /** Who reports first, if everybody does so before anything else happens. */
  first: number | null;
}

export async function lose(world: World, { isStale, isNoticed, first }: Loss): Promise<void> {
  const { pool } = world;
  const { subject } = pool;
  const survivors = [...world.holders].filter(([id, held]) => mustSurvive(world, id, held));
  const backup = isStale ? world.backup : undefined;
  world.backup = backup;
  pool.log.push([backup ? "(Redis goes back to its backup)" : "(Redis is wiped)"]);
  await (backup ? subject.restore(backup) : subject.wipe());
  subject.passTime(1000);
  // A scheduler sends a plan at once and only once, and its connection ends with that Redis.
  world.delayed = world.delayed.filter(({ name }) => !/^(grant|refuse)/.test(name));

  await assert.rejects(subject.run("renewLeases", { leaseIds: [] }), /being rebuilt/);
  await rebuild(world, isNoticed);
  await pool.resume(true);
  checkRebuilt(world);
  assert(!isNoticed || pool.state.clockMs < pool.state.settlesAtMs, "Grants are not held back");
  await world.tick(0);
  if (first === null) return;

  await world.heartbeats(first);
  for (const [id, { attempt }] of survivors) {
    assert(world.holders.has(id), `The holder of ${id} was stopped by a loss of Redis`);
    world.checkHolder(id);
    pool.reach(`${attempt ? "an attempt" : "a lease"} survives a ${backup ? "rollback" : "wipe"}`);
  }
}

/** An earlier loss may have left in Redis a lease that had ended. That one may give way. */
function mustSurvive(world: World, id: string, { grants, attempt }: HeldLease): boolean {
  const lease = world.pool.state.leases[id];
  if (!isDeepStrictEqual(lease?.seats, seatsOf(grants))) return false;
  // It was adopted past its maximum life, so the next tick ends it, loss or no loss.
  if (Number(lease?.endsAtMs) <= world.pool.state.clockMs) return false;
  const others = [...world.holders.values()];
  const known = [
    ...others.flatMap((held) => held.grants),
    ...[...world.hosts.values()].flatMap(({ holdings }) => [...holdings.values()]),
  ];
  const isOutranked = grants.some(({ nodeId, slot, fence }) =>
    known.some((it) => it.nodeId === nodeId && it.slot === slot && it.fence > fence),
  );
  if (isOutranked || !attempt) return !isOutranked;
  const latest = others.findLast(
    (held) => held.attempt?.runId === attempt.runId && held.attempt.rollout === attempt.rollout,
  );
  const run = world.store.runs.get(attempt.runId);
  const isWanted = run !== undefined && !run.isCancelled && !run.results.has(attempt.rollout);
  return isWanted && Boolean(lease?.attempt) && latest?.attempt === attempt;
}

/** The calls of a scheduler's `Recovery` and `Loader`, from the world's store. */
async function rebuild({ pool: { subject }, store }: World, isLoss: boolean): Promise<void> {
  const { epoch, liveRunIds } = await subject.run("beginEpoch", { isLoss });
  const runIds = liveRunIds.filter((id) => !store.runs.has(id));
  if (runIds.length > 0) await subject.run("dropRuns", { runIds });
  for (const [runId, { request, isCancelled, results, end }] of store.runs) {
    if (end) {
      await subject.run("addEndedRuns", { runs: [end] });
      continue;
    }
    await subject.run("createRun", request);
    if (isCancelled) await subject.run("cancelRun", { runId });
    await subject.run("recordResults", { runId, rollouts: [...results] });
  }
  const hasLiveRuns = [...store.runs.values()].some(({ end }) => !end);
  assert(
    await subject.run("openEpoch", { epoch, hasLiveRuns, drainedNodeIds: [...store.drained] }),
  );
}

function checkRebuilt({ pool: { state }, store }: World): void {
  assert.deepEqual(state.drained, store.drained);
  assert.deepEqual(new Set(Object.keys(state.runs)), new Set(store.runs.keys()));
  for (const [runId, { results }] of store.runs) {
    const { rollouts = [] } = state.runs[runId] ?? {};
    const recorded = rollouts.flatMap(({ place }, at) => (place === "recorded" ? at : []));
    assert.deepEqual(new Set(recorded), results);
  }
  const isDoubted = Object.values(state.nodes).every(({ isWell }) => !isWell);
  assert(isDoubted, "A node may get work before it has said what it holds");
}

/** Everybody vanishes. Each rollout must still get its one result, and nothing may stay behind. */
export async function finish(world: World): Promise<void> {
  const { pool, store } = world;
  world.repeats = false;
  await world.tick(600_000);
  const runIds = [...store.runs.keys()];
  for (const runId of runIds) await world.send("cancelRun", { runId });
  await world.recordFailedTickets();
  await world.tick(600_000);

  const stated = ["pool", "nodes:drained", "runs", "runs:ended"];
  for (const [runId, { request, results }] of store.runs) {
    const { rollouts: listed } = await pool.subject.run("followRun", {
      runId,
      cursor: 0,
      limit: 99,
    });
    assert.deepEqual(listed.sort(), [...Array(request.total).keys()]);
    assert.equal(results.size, request.total);
    stated.push(`run:${runId}`, `run:${runId}:results`, `run:${runId}:recorded`);
    stated.push(`tenant:${request.tenant}:runs`);
  }
  checkLeft(world, stated);
  if (runIds.length > 0) await world.send("dropRuns", { runIds });
  checkLeft(world, ["pool", "nodes:drained"]);
}

function checkLeft({ pool: { records } }: World, stated: string[]): void {
  const left = Object.keys(records).filter((name) => records[name]?.expires === undefined);
  assert.deepEqual(
    left.filter((name) => !stated.includes(name)),
    [],
  );
}
