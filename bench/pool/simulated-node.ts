import { setTimeout as sleep } from "node:timers/promises";
import {
  imageKeyOf,
  type NodeCapacity,
  type NodeReport,
  type NodeReportReply,
  type SlotGrant,
} from "@slotpool/protocol";
import { Connection } from "./connection.ts";

/** Every node holds these. */
export const IMAGES = Array.from({ length: 16 }, (_, at) => ({
  kind: "pull" as const,
  reference: `simulated:${at}`,
}));
const HELD = IMAGES.map(imageKeyOf);

/** A node manager with no engine. It reports as a real one does, and checks the grants it is shown. */
export class SimulatedNode {
  private readonly holdings = new Map<string, SlotGrant>();
  private readonly lastGrants = new Map<number, SlotGrant>();
  private readonly scheduler: Connection;
  private readonly capacity: NodeCapacity;

  constructor(
    readonly nodeId: string,
    private readonly url: string,
    slots: number,
    schedulerUrl: string,
  ) {
    this.scheduler = new Connection(schedulerUrl);
    const host = { cpus: slots, memoryMiB: 2048 * slots, cpuOvercommit: 1, memoryOvercommit: 1 };
    this.capacity = { slots, architecture: "amd64", ...host };
  }

  /** Throws if the slot has another holder, or has had a later one. */
  admit(grant: SlotGrant): void {
    if (this.holdings.has(grant.leaseId)) return;
    const last = this.lastGrants.get(grant.slot);
    if (last && (this.holdings.has(last.leaseId) || last.fence >= grant.fence)) {
      throw new Error(`Slot ${grant.slot} of ${this.nodeId} was granted twice.`);
    }
    this.lastGrants.set(grant.slot, grant);
    this.holdings.set(grant.leaseId, grant);
  }

  release(leaseId: string): void {
    this.holdings.delete(leaseId);
  }

  /** Gives the time until the next report. Throws if the scheduler has ended a lease that is in use. */
  async report(): Promise<number> {
    const send = (
      more: Pick<NodeReport, "holdings" | "heldLeaseIds">,
    ): Promise<NodeReportReply> => {
      const { nodeId, url, capacity } = this;
      const state = { nodeId, url, capacity, problem: null, startsInFlight: 0, images: HELD };
      const report: NodeReport = { ...state, warm: [], ...more };
      return this.scheduler.call("POST", "/v1/nodes/report", report);
    };
    let reply = await send({ holdings: [], heldLeaseIds: [...this.holdings.keys()] });
    if (reply.wantsHoldings) reply = await send({ holdings: [...this.holdings.values()] });
    const lost = reply.endedLeaseIds.find((leaseId) => this.holdings.has(leaseId));
    if (lost) throw new Error(`The scheduler ended lease ${lost} under its holder.`);
    return reply.nextReportMs;
  }
}

/** Registers the nodes, and keeps them reporting out of step. A failure ends the process. */
export async function joinPool(nodes: readonly SimulatedNode[]): Promise<void> {
  const keepReporting = async (node: SimulatedNode, firstMs: number): Promise<never> => {
    for (let restMs = firstMs; ; restMs = await node.report()) await sleep(restMs);
  };
  for (const [at, node] of nodes.entries()) {
    void keepReporting(node, ((await node.report()) * (at + 1)) / nodes.length);
  }
}
