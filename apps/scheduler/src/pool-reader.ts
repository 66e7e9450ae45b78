import { NodeCapacity, NodeState, STOP_NOTICES, type WarmSandboxes } from "@slotpool/protocol";
import { BOUNDS } from "./bounds.ts";
import { type Demand, decodeDemand } from "./plan/demand.ts";
import { lessWarm, limitOf, type NodeView } from "./plan/placement.ts";
import type { Grant, Line } from "./plan/plan-line.ts";
import { decodeWants } from "./plan/wants.ts";
import type { Database } from "./redis/database.ts";
import type { NodeRecord, ReplyOf } from "./redis/scripts.ts";

type Node = NodeView & {
  url: string;
  notEnforced?: string[];
  seenAtMs: number;
  isDrained: boolean;
  /** Its `problem`, leaving aside that it is drained. */
  illness: string | null;
};

const Description = NodeCapacity.extend({ notEnforced: NodeState.shape.notEnforced });

const DRAINED = "It is drained.";

export type Snapshot = Omit<Line, "nodes" | "quotas"> &
  Pick<ReplyOf<"readPool">, "runners" | "waiting" | "hasOutbox" | "hasFailedTickets"> & {
    nodes: Node[];
  };

/** Reads the pool, fetching only the nodes that changed since its last read. One read at a time. */
export class PoolReader {
  private readonly nodes = new Map<string, Node>();
  private epoch: string | undefined;
  private revision = 0;
  private demands = new Map<string, Demand>();

  constructor(private readonly database: Database) {}

  /** `depth` is how many units of each lane to read. */
  async read(depth: number): Promise<Snapshot> {
    const { epoch, revision } = this;
    const pool = await this.database.run("readPool", { epoch, revision, depth });
    if (pool.isWhole) this.nodes.clear();
    for (const record of pool.nodes) {
      this.nodes.set(record.nodeId, nodeOf(record, this.nodes.get(record.nodeId)));
    }
    const lanes = pool.lanes.map(({ id, entries, isCut }) => ({
      id,
      isCut,
      demand: this.demands.get(id) ?? decodeDemand(id),
      entries: entries.map((entry) => ({
        ...entry,
        wants: entry.wants ? decodeWants(entry.wants) : undefined,
      })),
    }));
    this.demands = new Map(lanes.map(({ id, demand }) => [id, demand]));
    this.epoch = pool.epoch;
    this.revision = pool.revision;
    return {
      ...pool,
      nodes: [...this.nodes.values()].map((node) => withSilence(node, pool.clockMs)),
      lanes,
      tenantSlots: new Map(Object.entries(pool.tenantSlots)),
      hasRunners: pool.runners.length > 0,
    };
  }

  /** Counts the warm sandboxes that a grant will take as gone, until their node next reports. */
  noteGranted({ placement, wants }: Grant): void {
    for (const { nodeId, slots } of wants?.sandboxKey ? placement : []) {
      const node = this.nodes.get(nodeId);
      if (node) this.nodes.set(nodeId, { ...node, warm: lessWarm(node.warm, slots, wants) });
    }
  }
}

function nodeOf(record: NodeRecord, known: Node | undefined): Node {
  const { url, notEnforced, capacity, limit, images } =
    record.url === undefined && known ? known : descriptionOf(record);
  const { nodeId, seenAtMs, starting, isDrained, problem: illness = null } = record;
  const problem = illness ?? (isDrained ? DRAINED : null);
  const warm = record.warm === undefined && known ? known.warm : warmOf(record);
  const used = {
    slots: record.usedSlots,
    milliCpus: record.usedMilliCpus,
    memoryMiB: record.usedMemoryMiB,
  };
  return {
    nodeId,
    url,
    notEnforced,
    seenAtMs,
    starting,
    isDrained,
    illness,
    problem,
    capacity,
    limit,
    used,
    images,
    warm,
  };
}

function descriptionOf({
  url = "",
  ...record
}: NodeRecord): Pick<Node, "url" | "notEnforced" | "capacity" | "limit" | "images"> {
  const { notEnforced, ...capacity } = Description.parse(JSON.parse(record.capacity ?? "null"));
  return {
    url,
    notEnforced,
    capacity,
    limit: limitOf(capacity),
    images: new Set(record.images?.split(" ")),
  };
}

function warmOf({ warm = "[]" }: NodeRecord): Node["warm"] {
  return new Map((JSON.parse(warm) as WarmSandboxes).map(({ key, count }) => [key, count]));
}

function withSilence(node: Node, clockMs: number): Node {
  const silentMs = clockMs - node.seenAtMs;
  if (silentMs <= BOUNDS.silentMs || node.illness === STOP_NOTICES.stopped) return node;
  const illness = `It has sent no report for ${Math.round(silentMs / 1000)} s.`;
  return { ...node, illness, problem: illness };
}
