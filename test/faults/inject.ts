// Plays one round of faults on work in flight.
import { setTimeout as sleep } from "node:timers/promises";
import type { Facts } from "./checker/facts.ts";
import type { Cluster } from "./cluster/cluster.ts";
import type { Targets } from "./faults.ts";
import type { History, Scope } from "./history.ts";
import type { Round } from "./plan.ts";
import { until } from "./util.ts";

/** A sandbox this young still has its agent or its verifier to come. */
const MAX_AGE_MS = 1500;

interface Victim {
  nodeId?: string;
  runnerId?: string;
}

export async function playRound(
  round: Round,
  { cluster, history, facts }: { cluster: Cluster; history: History; facts: Facts },
): Promise<void> {
  const [master, replica] = await cluster.redis.roles();
  const steps = round.map(({ fault, target, holdMs }, offset) => {
    const [scheduler, runner] = [cluster.schedulers[target], cluster.runners[target]];
    const host = cluster.hosts[target];
    if (!scheduler || !runner || !host) throw new Error(`There is no part number ${target}.`);
    const targets = { cluster, scheduler, runner, host, master, replica };
    const id = facts.faults.length + offset;
    return { id, fault, holdMs, targets, victim: victimOf(fault.scope, targets) };
  });
  const evidence = await until("work in flight on every target", () => {
    const found = steps.map(({ victim }) => attemptsInFlight(facts, victim));
    return found.every((attempts) => attempts.length > 0) && found;
  });

  await Promise.all(
    steps.map(async ({ id, fault, holdMs, targets, victim }, index) => {
      const { name, scope } = fault;
      history.record({
        type: "fault",
        id,
        name,
        scope,
        ...victim,
        inFlight: evidence[index] ?? [],
      });
      const heal = await fault.inject(targets);
      await sleep(holdMs);
      await heal();
      history.record({ type: "healed", id });
    }),
  );
  await cluster.ready();
  for (const { id } of steps) history.record({ type: "recovered", id });
}

function victimOf(scope: Scope, { runner, host }: Targets): Victim {
  if (scope === "runner") return { runnerId: runner.runnerId };
  return ["node", "node-disk", "engine"].includes(scope) ? { nodeId: host.nodeId } : {};
}

function attemptsInFlight(facts: Facts, { nodeId, runnerId }: Victim): string[] {
  const sinceMs = Date.now() - MAX_AGE_MS;
  return facts
    .held()
    .filter(({ givenUpMs, endMs }) => Math.min(givenUpMs, endMs) === Infinity)
    .filter(({ startMs }) => startMs > sinceMs)
    .filter((container) => nodeId === undefined || container.nodeId === nodeId)
    .map(({ leaseId }) => facts.lease(leaseId))
    .filter((lease) => lease.rollout && (runnerId === undefined || lease.runnerId === runnerId))
    .map(({ id }) => id);
}
