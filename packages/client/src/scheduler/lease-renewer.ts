import { fromWireError, MAX_RENEWALS, type SlotpoolError } from "@slotpool/protocol";
import type { SchedulerClient } from "./scheduler-client.ts";

/** Often enough to miss several renewals, and to hear soon of a lease that has ended. */
const RENEWALS_PER_TTL = 10;
const ROUND_TIMEOUT_MS = 5000;

/** Renews all of a pool's leases together. Only the scheduler's word ends one, never its silence. */
export class LeaseRenewer {
  private readonly onEnd = new Map<string, (error: SlotpoolError) => void>();
  private timer: NodeJS.Timeout | undefined;
  private intervalMs = 0;

  constructor(private readonly scheduler: SchedulerClient) {}

  add(leaseId: string, ttlMs: number, onEnd: (error: SlotpoolError) => void): void {
    this.onEnd.set(leaseId, onEnd);
    this.intervalMs = ttlMs / RENEWALS_PER_TTL;
    if (!this.timer) this.schedule();
  }

  remove(leaseId: string): void {
    this.onEnd.delete(leaseId);
  }

  private schedule(): void {
    this.timer = setTimeout(() => void this.renewAll(), this.intervalMs).unref();
  }

  private async renewAll(): Promise<void> {
    const leaseIds = [...this.onEnd.keys()];
    const calls: Promise<void>[] = [];
    while (leaseIds.length > 0) calls.push(this.renew(leaseIds.splice(0, MAX_RENEWALS)));
    // What fails is tried again in the next round.
    await Promise.allSettled(calls);
    if (this.onEnd.size > 0) this.schedule();
    else this.timer = undefined;
  }

  private async renew(leaseIds: string[]): Promise<void> {
    const signal = AbortSignal.timeout(ROUND_TIMEOUT_MS);
    const { stop } = await this.scheduler.renewLeases(leaseIds, signal);
    for (const { leaseId, error } of stop) {
      const onEnd = this.onEnd.get(leaseId);
      this.remove(leaseId);
      onEnd?.(fromWireError(error));
    }
  }
}
