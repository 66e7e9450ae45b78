import {
  fromWireError,
  MAX_RENEWALS,
  type SlotGrant,
  type SlotpoolError,
} from "@slotpool/protocol";
import type { SchedulerClient } from "./scheduler-client.ts";

/** Often enough to miss several renewals, and to hear soon of a lease that has ended. */
const RENEWALS_PER_TTL = 10;
/** After a loss of Redis, holders have only a few seconds to say what they hold. */
const MAX_INTERVAL_MS = 2000;
const ROUND_TIMEOUT_MS = 5000;

interface Held {
  grants: SlotGrant[];
  onEnd(error: SlotpoolError): void;
}

/** Renews all of a pool's leases together. Only the scheduler's word ends one, never its silence. */
export class LeaseRenewer {
  private readonly held = new Map<string, Held>();
  private timer: NodeJS.Timeout | undefined;
  private intervalMs = 0;

  constructor(private readonly scheduler: SchedulerClient) {}

  add(leaseId: string, ttlMs: number, lease: Held): void {
    this.held.set(leaseId, lease);
    this.intervalMs = Math.min(ttlMs / RENEWALS_PER_TTL, MAX_INTERVAL_MS);
    if (!this.timer) this.schedule();
  }

  remove(leaseId: string): void {
    this.held.delete(leaseId);
  }

  private schedule(): void {
    this.timer = setTimeout(() => void this.renewAll(), this.intervalMs).unref();
  }

  private async renewAll(): Promise<void> {
    const leaseIds = [...this.held.keys()];
    const calls: Promise<void>[] = [];
    while (leaseIds.length > 0) calls.push(this.renew(leaseIds.splice(0, MAX_RENEWALS)));
    // What fails is tried again in the next round.
    await Promise.allSettled(calls);
    if (this.held.size > 0) this.schedule();
    else this.timer = undefined;
  }

  private async renew(leaseIds: string[]): Promise<void> {
    const signal = AbortSignal.timeout(ROUND_TIMEOUT_MS);
    const { stop, unknown } = await this.scheduler.renewLeases(leaseIds, signal);
    for (const { leaseId, error } of stop) {
      const lease = this.held.get(leaseId);
      this.remove(leaseId);
      lease?.onEnd(fromWireError(error));
    }
    const lost = unknown.flatMap((id) => this.held.get(id) ?? []).map(({ grants }) => ({ grants }));
    await this.scheduler.reclaimLeases(lost, signal);
  }
}
