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
/** A round names this many of the newest leases, and one in `TURNS` of the others. */
const ALWAYS_NAMED = 100;
const TURNS = 3;

interface Held {
  grants: SlotGrant[];
  onEnd(error: SlotpoolError): void;
}

/**
 * Renews a pool's leases together. Only the scheduler's word ends one, never its silence.
 *
 * A loss of Redis takes the newest leases first, so those show it. Then, or after a round that
 * failed, every lease is named.
 */
export class LeaseRenewer {
  private readonly held = new Map<string, Held & { turn: number }>();
  private added = 0;
  private rounds = 0;
  private isInDoubt = false;
  private timer: NodeJS.Timeout | undefined;
  private intervalMs = 0;

  constructor(private readonly scheduler: Pick<SchedulerClient, "renewLeases" | "reclaimLeases">) {}

  add(leaseId: string, ttlMs: number, lease: Held): void {
    this.held.set(leaseId, { ...lease, turn: this.added++ % TURNS });
    this.intervalMs = Math.min(ttlMs / RENEWALS_PER_TTL, MAX_INTERVAL_MS);
    if (!this.timer) this.schedule();
  }

  remove(leaseId: string): void {
    this.held.delete(leaseId);
  }

  private schedule(): void {
    this.timer = setTimeout(() => void this.round(), this.intervalMs).unref();
  }

  private async round(): Promise<void> {
    const turn = this.rounds++ % TURNS;
    const due: string[] = [];
    const others: string[] = [];
    let newer = this.held.size;
    for (const [leaseId, lease] of this.held) {
      const isDue = --newer < ALWAYS_NAMED || lease.turn === turn || this.isInDoubt;
      (isDue ? due : others).push(leaseId);
    }
    this.isInDoubt = !(await this.renewAll(due));
    if (this.isInDoubt) await this.renewAll(others);
    if (this.held.size > 0) this.schedule();
    else this.timer = undefined;
  }

  /** Says whether the scheduler answered, and knew them all. What fails waits for the next round. */
  private async renewAll(leaseIds: string[]): Promise<boolean> {
    const calls: Promise<boolean>[] = [];
    for (let from = 0; from < leaseIds.length; from += MAX_RENEWALS) {
      calls.push(this.renew(leaseIds.slice(from, from + MAX_RENEWALS)).catch(() => false));
    }
    return !(await Promise.all(calls)).includes(false);
  }

  private async renew(leaseIds: string[]): Promise<boolean> {
    const signal = AbortSignal.timeout(ROUND_TIMEOUT_MS);
    const { stop, unknown } = await this.scheduler.renewLeases(leaseIds, signal);
    for (const { leaseId, error } of stop) {
      const lease = this.held.get(leaseId);
      this.remove(leaseId);
      lease?.onEnd(fromWireError(error));
    }
    const lost = unknown.flatMap((id) => this.held.get(id) ?? []).map(({ grants }) => ({ grants }));
    await this.scheduler.reclaimLeases(lost, signal);
    return unknown.length === 0;
  }
}
