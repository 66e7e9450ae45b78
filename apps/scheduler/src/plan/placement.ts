import type { NodeCapacity, Requirements, Resources } from "@slotpool/protocol";
import { describeRequirements, meeting } from "./requirements.ts";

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
}

export interface Need {
  slots: number;
  /** For each slot. */
  resources: Resources;
  requires?: Requirements;
}

/** How many of a need's slots go to each node. */
export type Placement = { nodeId: string; slots: number }[];

const NOTHING: Amounts = { slots: 0, milliCpus: 0, memoryMiB: 0 };

/** Costs round up and limits down, so a node never refuses what we place. This absorbs float error. */
const EPSILON = 1e-6;

export function limitOf(capacity: NodeCapacity): Amounts {
  return {
    slots: capacity.slots,
    milliCpus: Math.floor(capacity.cpus * capacity.cpuOvercommit * 1000 + EPSILON),
    memoryMiB: Math.floor(capacity.memoryMiB * capacity.memoryOvercommit),
  };
}

/** Where a need can run now, or undefined. The least loaded node takes all that it can, and so on. */
export function place(nodes: readonly NodeView[], need: Need): Placement | undefined {
  const placement = fill(meeting(nodes, need.requires), need.slots, (node) =>
    roomNow(node, need.resources),
  );
  return slotsIn(placement) === need.slots ? placement : undefined;
}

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

/** The nodes as they would be with a placement on them. */
export function occupy(
  nodes: readonly NodeView[],
  placement: Placement,
  resources: Resources,
): NodeView[] {
  const cost = costOf(resources);
  const added = new Map<string, number>();
  for (const { nodeId, slots } of placement) added.set(nodeId, (added.get(nodeId) ?? 0) + slots);
  return nodes.map((node) => {
    const slots = added.get(node.nodeId);
    if (slots === undefined) return node;
    const used = {
      slots: node.used.slots + slots,
      milliCpus: node.used.milliCpus + slots * cost.milliCpus,
      memoryMiB: node.used.memoryMiB + slots * cost.memoryMiB,
    };
    return { ...node, used, starting: node.starting + slots };
  });
}

/** The limit that keeps a need from ever running, even with every node well and empty. */
export function neverFits(all: readonly NodeView[], need: Need): string | undefined {
  if (all.length === 0) return undefined;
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

function roomOn(node: NodeView, used: Amounts, resources: Resources): number {
  const cost = costOf(resources);
  const largest = largestSandbox(node);
  if (cost.milliCpus > largest.milliCpus || cost.memoryMiB > largest.memoryMiB) return 0;
  const times = (amount: keyof Amounts): number =>
    cost[amount] === 0 ? Infinity : Math.floor((node.limit[amount] - used[amount]) / cost[amount]);
  return Math.max(Math.min(times("slots"), times("milliCpus"), times("memoryMiB")), 0);
}

function roomNow(node: NodeView, resources: Resources): number {
  const isOpen = node.problem === null && node.used.slots < node.limit.slots;
  return isOpen ? roomOn(node, node.used, resources) : 0;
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
): Placement {
  const open = new Set(nodes.filter((node) => roomOf(node) > 0));
  const placement: Placement = [];
  // Most needs fit on one node, so picking the best each time beats sorting them all.
  for (let left = slots; left > 0; ) {
    let best: NodeView | undefined;
    for (const node of open) if (!best || loadOf(node) < loadOf(best)) best = node;
    if (!best) break;
    open.delete(best);
    const taken = Math.min(roomOf(best), left);
    placement.push({ nodeId: best.nodeId, slots: taken });
    left -= taken;
  }
  return placement;
}

const slotsIn = (placement: Placement): number => sum(placement, ({ slots }) => slots);

function sum<T>(items: readonly T[], amountOf: (item: T) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}
