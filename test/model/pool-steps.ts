import assert from "node:assert/strict";
import fc from "fast-check";
import { lose } from "./lifecycle.ts";
import { heldBy } from "./state.ts";
import { index, nodeId, of, pick, rarely, runnerId, step, tenant } from "./step.ts";

export const POOL_STEPS = {
  resizeNode: step(
    { nodeId, slots: fc.integer({ min: 1, max: 4 }), milliCpus: of(3000, 1500), isIll: rarely },
    (world, { nodeId, isIll, ...size }) => {
      Object.assign(world.host(nodeId), size, { problem: isIll ? "Its disk is full." : undefined });
      return world.reportNode(nodeId);
    },
  ),
  reportNode: step({ nodeId }, (world, { nodeId }) => world.reportNode(nodeId)),
  drain: step({ nodeId }, (world, { nodeId }) => {
    const isDrained = !world.store.drained.delete(nodeId);
    if (isDrained) world.store.drained.add(nodeId);
    return world.send("drainNode", { nodeId, isDrained });
  }),
  setQuota: step({ tenant, slots: fc.nat(4) }, async ({ pool }, { tenant, slots }) => {
    pool.quotas[tenant] = slots;
  }),
  resizeRunner: step({ runnerId, capacity: fc.nat(3) }, (world, { runnerId, capacity }) => {
    world.runners.set(runnerId, capacity);
    return world.renew(runnerId);
  }),
  renew: step({ runnerId: of(undefined, "r0") }, (world, { runnerId }) => world.renew(runnerId)),
  heartbeats: step({ first: index }, (world, { first }) => world.heartbeats(first)),
  tick: step(
    {
      stepMs: of(
        1000,
        5000,
        5000,
        5000,
        8000,
        8001,
        12_000,
        20_000,
        20_000,
        55_000,
        60_000,
        600_000,
        600_000,
      ),
      outageMs: of(0, 0, 0, 3_600_000),
      first: fc.option(index, { freq: 3 }),
    },
    async (world, { stepMs, outageMs, first }) => {
      await world.tick(stepMs, outageMs);
      if (first !== null) await world.heartbeats(first);
    },
  ),
  late: step({ at: fc.nat(15) }, (world, { at }) => pick(world.delayed, at)?.send()),
  look: step({}, async ({ pool: { model, state }, reader }) => {
    const { nodes, waiting, runnerRoom } = await reader.read(4);
    const seen = nodes.map((it) => [it.nodeId, [it.limit.slots, it.used, it.problem === null]]);
    const due = Object.entries(state.nodes).map(([nodeId, { slots, isWell, seenAtMs }]) => {
      const isUsable = isWell && !model.isSilent(seenAtMs) && !state.drained.has(nodeId);
      return [nodeId, [slots, heldBy(state, { nodeId }), isUsable]];
    });
    assert.deepEqual(Object.fromEntries(seen), Object.fromEntries(due));
    assert.deepEqual([waiting, runnerRoom], [model.waiting, model.runnerRoom]);
  }),

  backUp: step({}, async (world) => {
    world.pool.log.push(["(Redis is backed up)"]);
    world.backup = await world.pool.subject.backUp();
  }),
  lose: step(
    {
      isStale: of(false, true, true),
      isNoticed: of(true, true, false),
      first: fc.option(index, { freq: 2 }),
      thenMs: of(0, 5000),
    },
    async (world, { thenMs, ...loss }) => {
      await lose(world, loss);
      if (thenMs > 0) await world.tick(thenMs);
    },
  ),
};
