// The rules about work that was lost. Only a fault on its own node or runner excuses that.
import type { Facts, Fault, Lease } from "./facts.ts";

/** A node loses its leases after 60 s of silence, and takes some seconds to start again. */
const NODE_LOST_MS = 50_000;

interface Loss {
  sentence: string;
  faults: Fault[];
}

const isOutage = ({ scope }: Fault): boolean =>
  ["scheduler", "schedulers", "redis", "store", "rolling"].includes(scope);

const isOnNodeOf = ({ seats }: Lease, fault: Fault): boolean =>
  seats.some(({ nodeId }) => nodeId === fault.nodeId);

/** An attempt had a sandbox, and yet the rollout had another in a later attempt. */
function* retries(facts: Facts): Iterable<Loss> {
  for (const [rollout, attempts] of facts.attempts()) {
    for (const lease of attempts.filter(({ containers }) => containers.length > 0).slice(0, -1)) {
      const next = attempts[attempts.indexOf(lease) + 1];
      const faults = facts.faultsDuring(lease.grantedAtMs, next?.grantedAtMs ?? Infinity);
      const isExcused = faults.some(
        (fault) => isOnNodeOf(lease, fault) || (fault.runnerId ?? null) === lease.runnerId,
      );
      if (!isExcused) yield { sentence: `${rollout} was run again after ${lease.id}.`, faults };
    }
  }
}

/** A holder that waits for its node keeps its sandbox through that node's short faults too. */
function* lostSandboxes(facts: Facts): Iterable<Loss> {
  for (const { leaseId, sinceMs, atMs, message } of facts.all("loss")) {
    const faults = facts.faultsDuring(sinceMs, atMs);
    const isExcused = faults
      .filter((fault) => isOnNodeOf(facts.lease(leaseId), fault))
      .some(
        (fault) =>
          fault.scope === "engine" ||
          fault.scope === "node-disk" ||
          fault.recoveredMs - fault.atMs > NODE_LOST_MS,
      );
    if (!isExcused) yield { sentence: `${leaseId} lost a sandbox: ${message}`, faults };
  }
}

function* losses(facts: Facts, inOutage: boolean): Iterable<string> {
  for (const { sentence, faults } of [...retries(facts), ...lostSandboxes(facts)]) {
    if (faults.some(isOutage) !== inOutage) continue;
    yield `${sentence} Faults meanwhile: ${faults.map(({ name }) => name).join(", ") || "none"}.`;
  }
}

export const lossWithoutCause = (facts: Facts): Iterable<string> => losses(facts, false);
export const lossInOutage = (facts: Facts): Iterable<string> => losses(facts, true);
