import { NodeCapacity } from "@slotpool/protocol";
import { BOUNDS } from "./bounds.ts";
import { decodeDemand } from "./plan/demand.ts";
import { limitOf, type NodeView } from "./plan/placement.ts";
import type { Line } from "./plan/plan-line.ts";
import type { Database } from "./redis/database.ts";
import type { NodeRecord, ReplyOf } from "./redis/scripts.ts";

type Node = NodeView & {
  url: string;
  seenAtMs: number;
  isDrained: boolean;
  /** Its `problem`, leaving aside that it is drained. */
  illness: string | null;
};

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

  constructor(private readonly database: Database) {}

  /** `depth` is how many units of each lane to read. */
  async read(depth: number): Promise<Snapshot> {
    const { epoch, revision } = this;
    const pool = await this.database.run("readPool", { epoch, revision, depth });
    if (pool.isWhole) this.nodes.clear();
    for (const record of pool.nodes) this.nodes.set(record.nodeId, nodeOf(record));
    this.epoch = pool.epoch;
    this.revision = pool.revision;
    return {
      ...pool,
      nodes: [...this.nodes.values()].map((node) => withSilence(node, pool.clockMs)),
      lanes: pool.lanes.map((lane) => ({ ...lane, demand: decodeDemand(lane.id) })),
      tenantSlots: new Map(Object.entries(pool.tenantSlots)),
      hasRunners: pool.runners.length > 0,
    };
  }
}

function nodeOf(record: NodeRecord): Node {
  const { nodeId, url, seenAtMs, starting, isDrained, problem: illness = null } = record;
  const problem = illness ?? (isDrained ? DRAINED : null);
  const capacity = NodeCapacity.parse(JSON.parse(record.capacity));
  const used = {
    slots: record.usedSlots,
    milliCpus: record.usedMilliCpus,
    memoryMiB: record.usedMemoryMiB,
  };
  return {
    nodeId,
    url,
    seenAtMs,
    starting,
    isDrained,
    illness,
    problem,
    capacity,
    limit: limitOf(capacity),
    used,
  };
}

function withSilence(node: Node, clockMs: number): Node {
  const silentMs = clockMs - node.seenAtMs;
  if (silentMs <= BOUNDS.silentMs) return node;
  const illness = `It has sent no report for ${Math.round(silentMs / 1000)} s.`;
  return { ...node, illness, problem: illness };
}
