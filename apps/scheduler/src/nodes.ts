import {
  isStopNotice,
  type NodeReport,
  type NodeReportReply,
  type PoolStatus,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Core } from "./core.ts";
import { limitOf } from "./plan/placement.ts";
import { PoolReader } from "./pool-reader.ts";
import type { Database } from "./redis/database.ts";
import { keyOf } from "./runs/keys.ts";

/** The nodes of a small pool report more often, and so hear sooner of what is queued. */
const REPORTS_PER_SECOND = 100;
const MIN_REPORT_INTERVAL_MS = 500;
const MAX_REPORT_INTERVAL_MS = 2000;

function reportIntervalMs(nodes: number): number {
  const shareMs = (1000 * nodes) / REPORTS_PER_SECOND;
  return Math.min(Math.max(shareMs, MIN_REPORT_INTERVAL_MS), MAX_REPORT_INTERVAL_MS);
}

export async function reportNode(
  { database, dispatcher, leaseTtlMs, lookahead, poolHosts }: Core,
  report: NodeReport,
): Promise<NodeReportReply> {
  const { slots, milliCpus, memoryMiB } = limitOf(report.capacity);
  const { capacity, notEnforced } = report;
  const { endedLeaseIds, wantsHoldings } = await database.runSoon("reportNode", {
    slots,
    milliCpus,
    memoryMiB,
    nodeId: report.nodeId,
    url: report.url,
    capacity: JSON.stringify(notEnforced ? { ...capacity, notEnforced } : capacity),
    starting: report.startsInFlight,
    problem: report.problem ?? undefined,
    // Sorted, so that Redis sees a change only when an image comes or goes.
    images: report.images?.toSorted().join(" "),
    warm: JSON.stringify(report.warm),
    leaseTtlMs,
    heldLeaseIds: report.heldLeaseIds,
    holdings: report.holdings.map((grant) => ({ ...grant, nodeId: report.nodeId })),
  });
  return {
    endedLeaseIds: [...new Set(endedLeaseIds)],
    nextReportMs: reportIntervalMs(dispatcher.pool?.nodes.length ?? 0),
    wantsHoldings,
    ahead: await lookahead.wishesFor(report.nodeId),
    poolHosts: poolHosts.list(),
  };
}

/** The store has it first, so that a loss of Redis does not put the node back in service. */
export async function setDrained(
  { database, store: { records } }: Core,
  nodeId: string,
  isDrained: boolean,
): Promise<void> {
  const key = keyOf("drained", nodeId);
  const { nodes } = await poolStatus(database);
  const isKnown = nodes.some((node) => node.nodeId === nodeId) || (await records.read(key));
  if (!isKnown) {
    throw new SlotpoolError(
      "not_found",
      `There is no node ${nodeId}. \`slotpool nodes\` lists them.`,
    );
  }
  if (isDrained) await records.create(key, JSON.stringify({ version: 1 }));
  else await records.remove(key);
  await database.run("drainNode", { nodeId, isDrained });
}

export async function poolStatus(database: Database): Promise<PoolStatus> {
  const pool = await new PoolReader(database).read(0);
  const nodes = pool.nodes.map(
    ({ nodeId, url, capacity, used, illness, isDrained, notEnforced }) => ({
      nodeId,
      url,
      capacity,
      freeSlots: Math.max(capacity.slots - used.slots, 0),
      healthy: illness === null,
      problem: illness,
      drained: isDrained,
      stopping: isStopNotice(illness) || undefined,
      notEnforced,
    }),
  );
  return {
    nodes: nodes.sort((a, b) => a.nodeId.localeCompare(b.nodeId)),
    runners: pool.runners.sort((a, b) => a.runnerId.localeCompare(b.runnerId)),
    waiting: pool.waiting,
  };
}
