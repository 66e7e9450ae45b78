import assert from "node:assert/strict";
import fc from "fast-check";
import { needOf, recordsOf } from "./state.ts";
import {
  index,
  of,
  type Plan,
  pick,
  place,
  plan,
  rarely,
  resources,
  started,
  step,
  tenant,
} from "./step.ts";
import { type ArgsOf, encodeDemand, grantOf } from "./subject.ts";
import { LEASE_TTL_MS, MAX_WAITING, type World } from "./world.ts";

async function ask(world: World, request: ArgsOf<"askLease">, count: number): Promise<void> {
  const reply = await world.send("askLease", request);
  if (reply.state !== "granted") return;
  const [{ leaseId }, demand] = [request, JSON.parse(request.demand)];
  const grants = reply.seats.map((seat) => grantOf(leaseId, demand, seat, reply.terms));
  assert.equal(grants.length, demand.slots, `${leaseId} is not all or none`);
  world.hold({ grants }, count);
  world.checkHolder(leaseId);
}

async function grantLease(world: World, leaseId: string, choices: Plan): Promise<boolean> {
  const demand = world.pool.records[`lease:${leaseId}`]?.demand;
  if (!demand) return false;
  const need = needOf(demand);
  const args = { leaseId, demand, placement: place(world, need, choices) };
  if (choices.flaw === "late") world.delay("grantLease", args);
  else await world.send("grantLease", { ...args, quota: world.pool.quotas[need.tenant] });
  return Boolean(world.pool.state.leases[leaseId]?.seats);
}

/**
 * After a loss, a late request can put a held lease back in the line. The pool relies on its holder
 * to renew before it is granted again: a renewal names no slots, so only nodes could tell the two
 * grants apart.
 */
const waiters = ({ pool: { state }, holders }: World): string[] =>
  Object.keys(state.leases).filter((id) => !state.leases[id]?.seats && !holders.has(id));

export const LEASE_STEPS = {
  ask: step(
    {
      tenant,
      resources,
      slots: of(1, 1, 2, 2, 3, 4),
      ttlMs: of(LEASE_TTL_MS, 200_000),
      maxLifeMs: of(86_400_000, 86_400_000, 25_000),
      goesAsFarAs: of("line", "grant", "holder", "holder", "holder"),
      started,
      ...plan,
    },
    async (world, { tenant, resources, slots, ttlMs, maxLifeMs, goesAsFarAs, ...rest }) => {
      const leaseId = world.newId("lease");
      const demand = encodeDemand({ kind: "lease", tenant, priority: 0, slots, resources });
      const limits = { waitTtlMs: LEASE_TTL_MS, maxWaiting: MAX_WAITING };
      const request = { leaseId, demand, label: "", ttlMs, maxLifeMs, ...limits };
      world.requests.set(leaseId, request);
      await ask(world, request, 0);
      const isGranted = goesAsFarAs !== "line" && (await grantLease(world, leaseId, rest));
      if (isGranted && goesAsFarAs === "holder") await ask(world, request, rest.started);
    },
  ),
  askAgain: step({ at: index, started, differs: rarely }, (world, { at, started, differs }) => {
    const request = pick(world.requests.values(), at);
    if (!request) return;
    if (!differs || !world.pool.state.leases[request.leaseId]) return ask(world, request, started);
    const demand = request.demand.replace(/"tenant":"\w+"/, '"tenant":"other"');
    return world.pool.run("askLease", { ...request, demand });
  }),
  grant: step(plan, (world, choices) => {
    const leaseId = pick(waiters(world), choices.at);
    return leaseId ? grantLease(world, leaseId, choices) : undefined;
  }),
  refuse: step({ at: index, nodeCount: of(undefined, 2, 1) }, (world, { at, nodeCount }) => {
    const { records } = world.pool;
    const entry = pick([...recordsOf(records, "ticket"), ...recordsOf(records, "lease")], at);
    if (!entry?.[1].demand) return;
    const [id, { demand }] = entry;
    return world.send("refuseEntries", { demand, ids: [id], message: "Too large.", nodeCount });
  }),
  asTenant: step({ at: index, tenant, releases: fc.boolean() }, (world, choices) => {
    const { at, tenant, releases } = choices;
    const leaseId =
      pick(Object.keys(world.pool.state.leases), at) ?? pick(world.requests.keys(), at);
    if (!leaseId) return;
    return releases
      ? world.send("releaseLease", { leaseId, tenant })
      : world.send("renewLeases", { leaseIds: [leaseId], tenant });
  }),
  release: step({ at: index, byHolder: fc.boolean() }, (world, { at, byHolder }) => {
    const leaseId =
      pick(Object.keys(world.pool.state.leases), at) ?? pick(world.requests.keys(), at);
    if (!leaseId) return;
    if (byHolder) world.holders.delete(leaseId);
    return world.send("releaseLease", { leaseId });
  }),
};
