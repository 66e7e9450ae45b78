import type { NodeReport, NodeReportReply, PoolStatus } from "@slotpool/protocol";
import { limitOf } from "./plan/placement.ts";
import { PoolReader } from "./pool-reader.ts";
import type { Database } from "./redis/database.ts";

const REPORT_INTERVAL_MS = 2000;

export async function reportNode(database: Database, report: NodeReport): Promise<NodeReportReply> {
  const { endedLeaseIds } = await database.run("reportNode", {
    ...limitOf(report.capacity),
    nodeId: report.nodeId,
    url: report.url,
    capacity: JSON.stringify(report.capacity),
    starting: report.startsInFlight,
    problem: report.problem ?? undefined,
    holdings: report.holdings.map(({ leaseId, slot, fence }) => ({ leaseId, slot, fence })),
  });
  return { endedLeaseIds: [...new Set(endedLeaseIds)], nextReportMs: REPORT_INTERVAL_MS };
}

export async function poolStatus(database: Database): Promise<PoolStatus> {
  const pool = await new PoolReader(database).read(0);
  const nodes = pool.nodes.map(({ nodeId, url, capacity, used, problem }) => ({
    nodeId,
    url,
    capacity,
    freeSlots: Math.max(capacity.slots - used.slots, 0),
    healthy: problem === null,
    problem,
  }));
  return {
    nodes: nodes.sort((a, b) => a.nodeId.localeCompare(b.nodeId)),
    runners: pool.runners.sort((a, b) => a.runnerId.localeCompare(b.runnerId)),
    waiting: pool.waiting,
  };
}
