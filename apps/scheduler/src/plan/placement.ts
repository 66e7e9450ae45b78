import type { NodeCapacity, Requirements, Resources } from "@slotpool/protocol";
import { describeRequirements, meeting, meets } from "./requirements.ts";
import type { Wants } from "./wants.ts";

/** In whole numbers, so that what is taken and given back adds up exactly. */
export interface Amounts {
  slots: number;
  milliCpus: number;
  memoryMiB: number;
}

export interface NodeView {
  readonly nodeId: string;
  readonly capacity: NodeCapacity;
  /** Why it gets no work; null when it is well. */
  readonly problem: string | null;
  readonly limit: Amounts;
  readonly used: Amounts;
  /** Starts in flight at its last report, plus grants since. */
  readonly starting: number;
  /** The keys of the images that it holds. */
  readonly images: ReadonlySet<string>;
  /** Its warm sandboxes by key, less those that grants have taken since its last report. */
  readonly warm: ReadonlyMap<string, number>;
}

export interface Need {
  slots: number;
  /** For each slot. */
  resources: Resources;
  requires?: Requirements;
}

/** How many of a need's slots go to each node. */
export type Placement = { nodeId: string; slots: number }[];

/** A node that holds the image is preferred until its load is this much above another's. */
export const IMAGE_ADVANTAGE = 0.25;

export const NOTHING: Amounts = { slots: 0, milliCpus: 0, memoryMiB: 0 };

/** Costs round up and limits down, so a node never refuses what we place. This absorbs float error. */
const EPSILON = 1e-6;

export function limitOf(capacity: NodeCapacity): Amounts {
  return {
    slots: capacity.slots,
    milliCpus: Math.floor(capacity.cpus * capacity.cpuOvercommit * 1000 + EPSILON),
    memoryMiB: Math.floor(capacity.memoryMiB * capacity.memoryOvercommit),
  };
}

/**
 * Where a need can run now, or undefined. Its warm sandboxes go first. Then the least loaded node
 * takes all that it can, and so on.
 */
export function place(
  nodes: readonly NodeView[],
  need: Need,
  wants?: Wants,
): Placement | undefined {
  const { slots, resources, requires } = need;
  const roomOf = (node: NodeView): number => (meets(node, requires) ? roomNow(node, resources) : 0);
  if (!wants) return whole(fill(nodes, slots, roomOf), slots);

  const { imageKey, sandboxKey = "" } = wants;
  const ready = nodes.filter(({ warm }) => warm.size > 0 && warm.has(sandboxKey));
  const warm = fill(ready, slots, (node) => Math.min(roomOf(node), node.warm.get(sandboxKey) ?? 0));
  const shares = new Map(warm.map((share) => [share.nodeId, share.slots]));
  const taken = (nodeId: string): number => shares.get(nodeId) ?? 0;
  const cold = fill(
    nodes,
    slots - slotsIn(warm),
    (node) => roomOf(node) - taken(node.nodeId),
    (node) => loadOf(node) - (node.images.has(imageKey) ? IMAGE_ADVANTAGE : 0),
  );
  for (const share of cold) shares.set(share.nodeId, taken(share.nodeId) + share.slots);
  return whole(
    [...shares].map(([nodeId, share]) => ({ nodeId, slots: share })),
    slots,
  );
}

const whole = (placement: Placement, slots: number): Placement | undefined =>
  slotsIn(placement) === slots ? placement : undefined;

/**
 * The room to keep for a need that cannot run yet: all that it could take now, and the rest on the
 * nodes nearest to empty. Undefined if the nodes that are well could not hold it even when empty.
 */
export function reserve(
  all: readonly NodeView[],
  { slots, resources, requires }: Need,
): Placement | undefined {
  const nodes = meeting(all, requires);
  const now = fill(nodes, slots, (node) => roomNow(node, resources));
  const later = fill(nodes, slots - slotsIn(now), (node) =>
    node.problem === null ? roomOn(node, NOTHING, resources) - roomNow(node, resources) : 0,
  );
  return slotsIn(now) + slotsIn(later) === slots ? [...now, ...later] : undefined;
}

/** The node as it would be with more slots taken. */
export function occupy(
  node: NodeView,
  slots: number,
  resources: Resources,
  wants?: Wants,
): NodeView {
  const used = plus(node.used, slots, resources);
  return {
    ...node,
    used,
    starting: node.starting + slots,
    warm: lessWarm(node.warm, slots, wants),
  };
}

export function plus(used: Amounts, slots: number, resources: Resources): Amounts {
  const cost = costOf(resources);
  return {
    slots: used.slots + slots,
    milliCpus: used.milliCpus + slots * cost.milliCpus,
    memoryMiB: used.memoryMiB + slots * cost.memoryMiB,
  };
}

export function lessWarm(warm: NodeView["warm"], slots: number, wants?: Wants): NodeView["warm"] {
  const key = wants?.sandboxKey ?? "";
  const count = warm.get(key);
  return count ? new Map(warm).set(key, Math.max(count - slots, 0)) : warm;
}

/** The limit that keeps a need from ever running, even with every node well and empty. */
export function neverFits(all: readonly NodeView[], need: Need): string | undefined {
  // Asked for each lane in each plan, and nearly always settled by the first node.
  const holdsAll = (node: NodeView): boolean =>
    meets(node, need.requires) && roomOn(node, NOTHING, need.resources) >= need.slots;
  if (all.length === 0 || all.some(holdsAll)) return undefined;
  const nodes = meeting(all, need.requires);
  if (nodes.length === 0) return `The request can never fit: no node has ${wanted(need)}.`;
  const limit = limitAgainst(nodes, need);
  return limit && limit + scopeNote(need);
}

function limitAgainst(nodes: readonly NodeView[], { slots, resources }: Need): string | undefined {
  const most = sum(nodes, (node) => roomOn(node, NOTHING, resources));
  if (most >= slots) return undefined;
  const cpus = Math.max(...nodes.map((node) => largestSandbox(node).milliCpus)) / 1000;
  if ((resources.cpus ?? 0) > cpus) {
    return `A slot with ${resources.cpus} CPUs can never fit: the most that a node gives is ${cpus}.`;
  }
  const memoryMiB = Math.max(...nodes.map((node) => largestSandbox(node).memoryMiB));
  if ((resources.memoryMiB ?? 0) > memoryMiB) {
    return `A slot with ${resources.memoryMiB} MiB of memory can never fit: the most that a node gives is ${memoryMiB} MiB.`;
  }
  const total = sum(nodes, (node) => node.limit.slots);
  return slots > total
    ? `A lease of ${slots} slots can never fit: the pool has ${total} in all.`
    : `A lease of ${describe({ slots, resources })} can never fit: the pool's CPUs and memory hold ${most} such slots.`;
}

/** Why `place` finds no room for a need that could fit. */
export function whyWait(all: readonly NodeView[], need: Need): string {
  if (all.length === 0) return "No node has registered with the scheduler yet.";
  const nodes = meeting(all, need.requires);
  if (nodes.length === 0) return `No node with ${wanted(need)} has reported yet.`;
  return shortage(nodes, need) + scopeNote(need);
}

const wanted = (need: Need): string => describeRequirements(need.requires ?? {});

const scopeNote = (need: Need): string => wanted(need) && ` Only nodes with ${wanted(need)} count.`;

function shortage(nodes: readonly NodeView[], need: Need): string {
  const well = nodes.filter((node) => node.problem === null);
  const unwell = nodes.find((node) => node.problem !== null);
  const note = unwell ? ` Node ${unwell.nodeId} gets no work: ${unwell.problem}` : "";
  if (well.length === 0) return `No node is well.${note}`;
  const free = sum(well, (node) => Math.max(node.limit.slots - node.used.slots, 0));
  const total = sum(well, (node) => node.limit.slots);
  return free < need.slots
    ? `Waiting for ${describe({ slots: need.slots, resources: {} })}: ${free} of ${total} are free.${note}`
    : `Waiting for CPUs or memory for ${describe(need)}.${note}`;
}

function describe({ slots, resources: { cpus, memoryMiB } }: Need): string {
  const size = [cpus && `${cpus} CPUs`, memoryMiB && `${memoryMiB} MiB`]
    .filter(Boolean)
    .join(" and ");
  return `${slots} ${slots === 1 ? "slot" : "slots"}${size && ` with ${size}`}`;
}

function costOf({ cpus = 0, memoryMiB = 0 }: Resources): Amounts {
  return { slots: 1, milliCpus: Math.max(Math.ceil(cpus * 1000 - EPSILON), 0), memoryMiB };
}

/** Overcommit lets sandboxes share the host, but none can be larger than it. */
function largestSandbox({ capacity, limit }: NodeView): Amounts {
  return {
    slots: 1,
    milliCpus: Math.min(Math.floor(capacity.cpus * 1000 + EPSILON), limit.milliCpus),
    memoryMiB: Math.min(capacity.memoryMiB, limit.memoryMiB),
  };
}

export function roomOn(node: NodeView, used: Amounts, resources: Resources): number {
  const cost = costOf(resources);
  const largest = largestSandbox(node);
  if (cost.milliCpus > largest.milliCpus || cost.memoryMiB > largest.memoryMiB) return 0;
  const times = (amount: keyof Amounts): number =>
    cost[amount] === 0 ? Infinity : Math.floor((node.limit[amount] - used[amount]) / cost[amount]);
  return Math.max(Math.min(times("slots"), times("milliCpus"), times("memoryMiB")), 0);
}

export const isOpen = (node: NodeView): boolean =>
  node.used.slots < node.limit.slots && node.problem === null;

function roomNow(node: NodeView, resources: Resources): number {
  return isOpen(node) ? roomOn(node, node.used, resources) : 0;
}

/** The share in use of the scarcest resource. A start counts twice, as it is the busiest time. */
function loadOf({ used, limit, starting }: NodeView): number {
  return Math.max(
    (used.slots + starting) / limit.slots,
    used.milliCpus / (limit.milliCpus || 1),
    used.memoryMiB / (limit.memoryMiB || 1),
  );
}

function fill(
  nodes: readonly NodeView[],
  slots: number,
  roomOf: (node: NodeView) => number,
  rankOf: (node: NodeView) => number = loadOf,
): Placement {
  const taken = new Set<NodeView>();
  const placement: Placement = [];
  // Most needs fit on one node, so picking the best each time beats sorting them all.
  for (let left = slots; left > 0; ) {
    let best: NodeView | undefined;
    let bestRank = Infinity;
    for (const node of nodes) {
      const rank = rankOf(node);
      if (rank >= bestRank || taken.has(node) || roomOf(node) <= 0) continue;
      best = node;
      bestRank = rank;
    }
    if (!best) break;
    taken.add(best);
    const share = Math.min(roomOf(best), left);
    placement.push({ nodeId: best.nodeId, slots: share });
    left -= share;
  }
  return placement;
}

const slotsIn = (placement: Placement): number => sum(placement, ({ slots }) => slots);

function sum<T>(items: readonly T[], amountOf: (item: T) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}
