import { SchedulerClient } from "@slotpool/client";
import { type PoolStatus, SlotpoolError } from "@slotpool/protocol";
import { expectScheduler } from "../../pool/expect-scheduler.ts";
import type { Settings } from "../config/settings.ts";

/** Before any work, a wrong address should be reported, not waited out. */
const CHECK_PATIENCE_MS = 2000;

export type PoolNode = PoolStatus["nodes"][number];

export function impatientClient(scheduler: Settings["scheduler"]): SchedulerClient {
  return new SchedulerClient({ ...scheduler, patienceMs: CHECK_PATIENCE_MS });
}

/** The pool's runners and healthy nodes. Throws if it has no such node. */
export async function checkPool(
  scheduler: Settings["scheduler"],
  signal: AbortSignal,
): Promise<PoolStatus> {
  const status = await expectScheduler(scheduler.url, impatientClient(scheduler).status(signal));
  const nodes = status.nodes.filter(({ healthy }) => healthy);
  if (nodes.length > 0) return { ...status, nodes };
  const [unwell] = status.nodes;
  throw new SlotpoolError(
    "node_lost",
    `The pool at ${scheduler.url} has no healthy node` +
      (unwell ? ` (${unwell.nodeId}: ${unwell.problem})` : "") +
      `. Start one with: slotpool node --scheduler ${scheduler.url}`,
  );
}

export function slotsOf(nodes: readonly PoolNode[]): number {
  return nodes.reduce((slots, { capacity }) => slots + capacity.slots, 0);
}
