import type { Demand } from "./demand.ts";
import { type NodeView, neverFits, type Placement, place, reserve, whyWait } from "./placement.ts";
import { atQuota, beyondQuota, type Quotas } from "./quotas.ts";
import { Room } from "./room.ts";
import type { Wants } from "./wants.ts";

/** Smaller requests may overtake one that does not fit until it has waited this long. */
export const OVERTAKING_MS = 10_000;

/** A lease, whose range is [0, 1), or a ticket for the rollouts [next, stop). */
export interface Entry {
  id: string;
  arrivedUs: number;
  next: number;
  stop: number;
  /** Whether it still keeps away from its demand's `avoid`. */
  isAvoiding?: boolean;
  /** Of a lease that has said what it will start. */
  wants?: Wants;
}

/** The oldest entries that have one demand. */
export interface Lane<E extends Entry = Entry> {
  id: string;
  demand: Demand;
  entries: readonly E[];
  /** Whether more entries may wait behind these. */
  isCut?: boolean;
}

export interface Line {
  nowUs: number;
  nodes: readonly NodeView[];
  lanes: readonly Lane[];
  tenantSlots: ReadonlyMap<string, number>;
  quotas: Quotas;
  hasRunners: boolean;
  runnerRoom: number;
  /** Redis was lost a moment ago, and not every holder has yet said what it holds. */
  isSettling?: boolean;
  /** Redis was lost lately, and nodes that it has forgotten may yet report. */
  awaitsNodes?: boolean;
  /** What a rollout of a ticket will start, if that is known. */
  wantsOfRollout?(ticketId: string, rollout: number): Wants | undefined;
}

export interface Grant {
  lane: Lane;
  entryId: string;
  /** Which of the entry's range. */
  rollout: number;
  placement: Placement;
  wants?: Wants;
}

export interface Plan {
  grants: Grant[];
  refusals: { lane: Lane; message: string; isOfNodes: boolean }[];
  /** By lane id, for each lane whose front cannot run. Most are never asked for. */
  reasons: Map<string, () => string>;
  /** Whether it stopped early, since who comes next is behind what a lane showed. */
  isCut: boolean;
}

/** The next unit of a lane to be served. */
interface Front<E extends Entry = Entry> {
  lane: Lane<E>;
  position: number;
  entry: E;
  rollout: number;
}

/**
 * Serves the line by priority, then the tenant with the fewest slots, then age. What cannot run is
 * passed over; but room is kept for the first request that has been passed over for too long.
 */
export function planLine(line: Line, maxGrants: number): Plan {
  const plan: Plan = { grants: [], refusals: [], reasons: new Map(), isCut: false };
  if (line.isSettling)
    return { ...plan, reasons: new Map(line.lanes.map(({ id }) => [id, () => SETTLING])) };
  if (line.lanes.length === 0) return plan;
  const held = new Map(line.tenantSlots);
  const fronts = new Set(line.lanes.flatMap((lane) => frontAt(lane, 0) ?? []));
  let { runnerRoom } = line;
  /** Tenants whose quota is kept, as it comes free, for a request that has waited long for it. */
  const quotaKept = new Set<string>();
  const free = new Room(line.nodes);
  /** What is free, less any room that is kept. */
  let unkept = free;

  while (plan.grants.length < maxGrants && !plan.isCut) {
    const front = first(fronts, held);
    if (!front) break;
    fronts.delete(front);
    const { lane, entry, rollout } = front;
    const { demand } = lane;
    const isOverdue = line.nowUs - entry.arrivedUs >= OVERTAKING_MS * 1000;
    const overQuota =
      atQuota(line.quotas, demand, held.get(demand.tenant) ?? 0) ??
      (quotaKept.has(demand.tenant) ? QUOTA_KEPT : undefined);
    const isRollout = demand.kind === "rollout";
    const lacksRunner = isRollout && runnerRoom < 1;
    const usable = usableBy(front, line.nodes);
    const wants = isRollout ? line.wantsOfRollout?.(entry.id, rollout) : entry.wants;
    const placement = overQuota ? undefined : place(usable(unkept.open), demand, wants);

    if (placement && !lacksRunner) {
      plan.grants.push({ lane, entryId: entry.id, rollout, placement, wants });
      free.take(placement, demand.resources, wants);
      if (unkept !== free) unkept.take(placement, demand.resources, wants);
      held.set(demand.tenant, (held.get(demand.tenant) ?? 0) + demand.slots);
      if (isRollout) runnerRoom--;
      const next = after(front);
      if (next) fronts.add(next);
      else plan.isCut = lane.isCut ?? false;
      continue;
    }

    const refusal = refusalOf(line, lane);
    if (refusal) {
      plan.refusals.push(refusal);
    } else if (overQuota) {
      plan.reasons.set(lane.id, () => overQuota);
      if (isOverdue && reserve(usable(line.nodes), demand)) quotaKept.add(demand.tenant);
    } else if (lacksRunner && (placement || !line.hasRunners)) {
      plan.reasons.set(lane.id, () => (line.hasRunners ? RUNNERS_BUSY : NO_RUNNER));
    } else {
      plan.reasons.set(lane.id, () => reasonOf(front, free.all()));
      if (!isOverdue || lacksRunner || unkept !== free || free.open.length === 0) continue;
      const nodes = free.all();
      const kept = reserve(usable(nodes), demand);
      if (!kept) continue;
      unkept = new Room(nodes);
      unkept.take(kept, demand.resources);
    }
  }
  return plan;
}

function refusalOf(line: Line, lane: Lane): Plan["refusals"][number] | undefined {
  const byQuota = beyondQuota(line.quotas, lane.demand);
  if (byQuota) return { lane, message: byQuota, isOfNodes: false };
  const byNodes = line.awaitsNodes ? undefined : neverFits(line.nodes, lane.demand);
  return byNodes ? { lane, message: byNodes, isOfNodes: true } : undefined;
}

/** A retry keeps off the node that failed it, as long as another that is well could hold it. */
function usableBy(
  { lane: { demand }, entry }: Front,
  all: readonly NodeView[],
): (nodes: readonly NodeView[]) => readonly NodeView[] {
  const others = (nodes: readonly NodeView[]): readonly NodeView[] =>
    nodes.filter(({ nodeId }) => nodeId !== demand.avoid);
  return entry.isAvoiding && reserve(others(all), demand) ? others : (nodes) => nodes;
}

function reasonOf(front: Front, nodes: readonly NodeView[]): string {
  const { demand } = front.lane;
  const usable = usableBy(front, nodes)(nodes);
  if (place(usable, demand)) return ROOM_KEPT;
  const note = usable.length < nodes.length ? ` Its last attempt failed on ${demand.avoid}.` : "";
  return whyWait(usable, demand) + note;
}

/** The entries in the order in which they would be served if no slot were given back. */
export function* inOrder<E extends Entry>({
  lanes,
  tenantSlots,
}: {
  lanes: readonly Lane<E>[];
  tenantSlots: Line["tenantSlots"];
}): Iterable<{ lane: Lane; entry: E }> {
  const held = new Map(tenantSlots);
  const fronts = new Set(lanes.flatMap((lane) => frontAt(lane, 0) ?? []));
  for (let front = first(fronts, held); front; front = first(fronts, held)) {
    const { lane, entry, position } = front;
    yield { lane, entry };
    const { tenant, slots } = lane.demand;
    held.set(tenant, (held.get(tenant) ?? 0) + slots * (entry.stop - entry.next));
    fronts.delete(front);
    const next = frontAt(lane, position + 1);
    if (next) fronts.add(next);
  }
}

const SETTLING = "Redis lost its data. Waiting for nodes and holders to say what they hold.";
const NO_RUNNER = "No runner is reporting to the scheduler. Start one with `slotpool runner`.";
const RUNNERS_BUSY = "Every runner is busy. Add runners, or raise their concurrency.";
const QUOTA_KEPT = "The tenant's quota is kept for its larger request that is ahead in the line.";
const ROOM_KEPT = "The free room is kept for a larger request that is ahead in the line.";

function frontAt<E extends Entry>(lane: Lane<E>, position: number): Front<E> | undefined {
  const entry = lane.entries[position];
  return entry && { lane, position, entry, rollout: entry.next };
}

function after(front: Front): Front | undefined {
  return front.rollout + 1 < front.entry.stop
    ? { ...front, rollout: front.rollout + 1 }
    : frontAt(front.lane, front.position + 1);
}

function first<F extends Front>(
  fronts: Iterable<F>,
  held: ReadonlyMap<string, number>,
): F | undefined {
  const heldBy = (front: Front): number => held.get(front.lane.demand.tenant) ?? 0;
  const compare = (a: Front, b: Front): number =>
    b.lane.demand.priority - a.lane.demand.priority ||
    heldBy(a) - heldBy(b) ||
    a.entry.arrivedUs - b.entry.arrivedUs ||
    (a.entry.id < b.entry.id ? -1 : 1);
  let best: F | undefined;
  for (const front of fronts) if (!best || compare(front, best) < 0) best = front;
  return best;
}
