import { setTimeout as sleep } from "node:timers/promises";
import type { SchedulerClient } from "@slotpool/client";
import type { Node } from "@slotpool/node";
import type { Logger } from "@slotpool/service";
import type { Reporter } from "./reporter.ts";

const CHECK_MS = 250;
/** A scheduler that is silent for longer does not hold up a drain. */
const SCHEDULER_TIMEOUT_MS = 3000;

interface Parts {
  node: Node;
  reporter: Reporter;
  scheduler: SchedulerClient;
  logger: Logger;
}

/** Asks for no more work, and returns once the node has no lease or `signal` aborts. */
export async function drain(
  { node, reporter, scheduler, logger }: Parts,
  signal: AbortSignal,
): Promise<void> {
  const rest = (delayMs: number): Promise<void> =>
    sleep(delayMs, undefined, { signal, ref: false }).catch(() => {});
  const held = (): number => node.state().holdings.length;
  node.drain();
  logger.info({ slotsHeld: held() }, "draining");
  await Promise.race([reporter.reportNow(), rest(SCHEDULER_TIMEOUT_MS)]);
  while (!signal.aborted) {
    // A grant may be shown while the scheduler is being asked, so the node is looked at again.
    if (held() === 0 && !(await hasGrants(scheduler, node.id)) && held() === 0) return;
    await rest(CHECK_MS);
  }
}

/** Only the scheduler knows of a grant whose holder has yet to show it to the node. */
async function hasGrants(scheduler: SchedulerClient, nodeId: string): Promise<boolean> {
  try {
    const { nodes } = await scheduler.status(AbortSignal.timeout(SCHEDULER_TIMEOUT_MS));
    return nodes.some((node) => node.nodeId === nodeId && node.freeSlots < node.capacity.slots);
  } catch {
    return false;
  }
}
