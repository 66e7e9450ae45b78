import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import {
  type AcquireOptions,
  hasCause,
  type Lease,
  type LeaseReply,
  type LeaseRequest,
  type Pool,
  SlotpoolError,
} from "@slotpool/protocol";
import { remoteSlot } from "../node/remote-slot.ts";
import { LeaseRenewer } from "./lease-renewer.ts";
import type { SchedulerClient } from "./scheduler-client.ts";

const POLL_MS = 10_000;
/** A release that takes longer is left to the lease's expiry. */
const RELEASE_TIMEOUT_MS = 5000;

type Granted = Extract<LeaseReply, { state: "granted" }>;

/** The pool behind a scheduler. */
export class RemotePool implements Pool {
  private readonly renewer: LeaseRenewer;
  private readonly leases = new Set<Lease>();
  private readonly requests = new Map<AbortController, Promise<Lease>>();
  private closed = false;

  constructor(private readonly scheduler: SchedulerClient) {
    this.renewer = new LeaseRenewer(scheduler);
  }

  async acquire(request: LeaseRequest, { signal, onWait }: AcquireOptions = {}): Promise<Lease> {
    if (this.closed) throw closedError();
    signal?.throwIfAborted();
    const stop = new AbortController();
    const forward = (): void => stop.abort(signal?.reason);
    signal?.addEventListener("abort", forward);
    const lease = this.obtain(request, stop.signal, onWait);
    this.requests.set(stop, lease);
    try {
      return await lease;
    } finally {
      this.requests.delete(stop);
      signal?.removeEventListener("abort", forward);
    }
  }

  async close(): Promise<void> {
    this.closed = true;
    for (const stop of this.requests.keys()) stop.abort(closedError());
    await Promise.allSettled([
      ...this.requests.values(),
      ...[...this.leases].map((lease) => lease.release()),
    ]);
  }

  private async obtain(
    request: LeaseRequest,
    signal: AbortSignal,
    onWait: AcquireOptions["onWait"],
  ): Promise<Lease> {
    const leaseId = randomUUID();
    try {
      let reply = onWait && (await this.askAtOnce(leaseId, request, signal, onWait));
      for (; ; reply = undefined) {
        reply ??= await this.scheduler.askLease(leaseId, request, { waitMs: POLL_MS, signal });
        signal.throwIfAborted();
        if (reply.state === "granted") return this.hold(leaseId, reply);
        onWait?.({ place: reply.place, reason: reply.reason });
      }
    } catch (error) {
      // This process was paused, or cut off, for longer than a waiter may stay silent.
      if (!signal.aborted && hasCause(error, "lease_ended")) {
        return this.obtain(request, signal, onWait);
      }
      if (!hasCause(error, "scheduler_unreachable", "never_fits")) await this.giveBack(leaseId);
      throw error;
    }
  }

  /** Waits for nothing, so that `onWait` hears at once why the pool, or the line itself, is full. */
  private async askAtOnce(
    leaseId: string,
    request: LeaseRequest,
    signal: AbortSignal,
    onWait: NonNullable<AcquireOptions["onWait"]>,
  ): Promise<LeaseReply> {
    try {
      return await this.scheduler.askLease(leaseId, request, { waitMs: 0, patienceMs: 0, signal });
    } catch (error) {
      if (hasCause(error, "busy")) onWait({ reason: error.message });
      else if (!hasCause(error, "scheduler_unreachable", "store_failed")) throw error;
      return this.scheduler.askLease(leaseId, request, { waitMs: 0, signal });
    }
  }

  private hold(id: string, { grants, ttlMs }: Granted): Lease {
    const ended = new AbortController();
    setMaxListeners(0, ended.signal);
    const { apiKey } = this.scheduler;
    const slots = grants.map((grant) => remoteSlot(grant, { apiKey, leaseSignal: ended.signal }));
    const release = async (): Promise<void> => {
      this.renewer.remove(id);
      await Promise.all([...slots.map((slot) => slot.release()), this.giveBack(id)]);
      this.leases.delete(lease);
    };
    let released: Promise<void> | undefined;
    const lease: Lease = {
      id,
      slots,
      signal: ended.signal,
      release: () => (released ??= release()),
    };
    this.leases.add(lease);
    this.renewer.add(id, ttlMs, { grants, onEnd: (error) => ended.abort(error) });
    return lease;
  }

  private async giveBack(leaseId: string): Promise<void> {
    const signal = AbortSignal.timeout(RELEASE_TIMEOUT_MS);
    await this.scheduler.releaseLease(leaseId, signal).catch(() => {});
  }
}

const closedError = (): SlotpoolError => new SlotpoolError("cancelled", "The pool was closed.");
