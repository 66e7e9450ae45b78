// The rules about slots. Each yields a sentence for each violation.
import { type Facts, groupBy, slotOf } from "./facts.ts";

/** Redis never gives out a slot that it knows to be held. */
export function* doubleGrant(facts: Facts): Iterable<string> {
  const holders = new Map<string, string>();
  const ended = new Set<string>();
  for (const entry of facts.all("grant", "end")) {
    const { epoch, leaseId } = entry;
    if (entry.type === "end") {
      ended.add(`${epoch} ${leaseId}`);
      continue;
    }
    ended.delete(`${epoch} ${leaseId}`);
    for (const slot of entry.seats.map(slotOf)) {
      const holder = holders.get(`${epoch} ${slot}`) ?? leaseId;
      if (holder !== leaseId && !ended.has(`${epoch} ${holder}`)) {
        yield `${leaseId} was granted ${slot}, which ${holder} held.`;
      }
      holders.set(`${epoch} ${slot}`, leaseId);
    }
  }
}

/** Each new grant of a slot has a higher fence than all before it, whatever Redis has forgotten. */
export function* fallingFence(facts: Facts): Iterable<string> {
  const highest = new Map<string, number>();
  const seen = new Set<string>();
  for (const { leaseId, seats } of facts.all("grant")) {
    for (const seat of seats) {
      const slot = slotOf(seat);
      // Otherwise this is a grant that Redis lost, and has from the node again.
      const isNew = !seen.has(`${leaseId} ${slot} ${seat.fence}`);
      seen.add(`${leaseId} ${slot} ${seat.fence}`);
      const last = highest.get(slot) ?? -1;
      if (isNew && seat.fence <= last) {
        yield `${leaseId} got fence ${seat.fence} for ${slot}, after fence ${last}.`;
      }
      highest.set(slot, Math.max(last, seat.fence));
    }
  }
}

/** Warm and dying sandboxes count too. */
export function* overfullNode(facts: Facts): Iterable<string> {
  const byNode = groupBy(facts.containers.values(), ({ nodeId }) => nodeId);
  for (const { nodeId, slots } of facts.all("node")) {
    let endsMs: number[] = [];
    for (const { id, bornMs, endMs } of byNode.get(nodeId) ?? []) {
      endsMs = [...endsMs.filter((otherMs) => otherMs > bornMs), endMs];
      if (endsMs.length > slots) {
        yield `With container ${id}, ${nodeId} ran ${endsMs.length} sandboxes in ${slots} slots.`;
      }
    }
  }
}

/** A slot's sandboxes are held one after another, in the order of their fences. */
export function* sharedSlot(facts: Facts): Iterable<string> {
  const latest = new Map<string, { leaseId: string; fence: number; endMs: number }>();
  for (const container of facts.held()) {
    const seat = facts.seatOf(container);
    if (!seat) continue;
    const before = latest.get(slotOf(seat));
    const start = `${container.leaseId} started a sandbox in ${slotOf(seat)}`;
    if (before && before.fence > seat.fence) {
      yield `${start} after its successor, ${before.leaseId}.`;
    } else if (before && before.endMs > container.startMs) {
      yield `${start} while that of ${before.leaseId} ran.`;
    }
    const endMs = Math.min(container.givenUpMs, container.endMs);
    latest.set(slotOf(seat), { ...container, fence: seat.fence, endMs });
  }
}

export function* staleHolder(facts: Facts): Iterable<string> {
  for (const { leaseId, seat, by, accepted, atMs } of facts.all("touch")) {
    if (accepted && facts.successionMs(seat) <= atMs) {
      yield `A ${by} by ${leaseId} was accepted after ${slotOf(seat)} had gone to a later grant.`;
    }
  }
}

export function* leftovers(facts: Facts): Iterable<string> {
  for (const { where, things } of facts.all("left")) {
    for (const thing of things) yield `Left on ${where}: ${thing}.`;
  }
}
