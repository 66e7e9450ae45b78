import {
  fromWireError,
  type LeaseReply,
  type LeaseRequest,
  SlotpoolError,
} from "@slotpool/protocol";
import type { z } from "zod";
import { recentLeaseHint } from "./ahead/lease-hints.ts";
import { BOUNDS, MAX_LEASE_LIFE_MS } from "./bounds.ts";
import type { Core, Poll } from "./core.ts";
import { type Demand, encodeDemand, grantOf } from "./plan/demand.ts";
import type { ReplyOf } from "./redis/scripts.ts";
import type { Scope } from "./scope.ts";

/** A lease's own terms, where they are not the pool's. Those of its first asking stand. */
export interface LeaseLife {
  /** How long it lives without renewal once it is granted. */
  ttlMs?: number;
  maxLifeMs?: number;
}

/** Joins the line or asks again, and waits a while for the grant. */
export async function askLease(
  { database, events, dispatcher, leaseTtlMs, maxWaiting }: Core,
  leaseId: string,
  request: z.output<typeof LeaseRequest> & LeaseLife,
  { waitMs, signal, hurry }: Poll,
): Promise<LeaseReply> {
  const { tenant, priority, slots, resources, requires } = request;
  const demand: Demand = { kind: "lease", tenant, priority, slots, resources, requires };
  const lane = encodeDemand(demand);
  const ask = (isFirst: boolean): Promise<ReplyOf<"askLease">> => {
    const hint = isFirst ? recentLeaseHint(request.expects, resources) : undefined;
    return database.runSoon("askLease", {
      leaseId,
      label: request.label,
      demand: lane,
      ttlMs: request.ttlMs ?? leaseTtlMs,
      maxLifeMs: request.maxLifeMs ?? MAX_LEASE_LIFE_MS,
      waitTtlMs: leaseTtlMs,
      maxWaiting,
      expects: hint?.expects,
      wants: hint?.wants,
      skipsPlace: isFirst,
    });
  };
  using changes = events.watch(`lease ${leaseId}`);
  let lease = await ask(true);
  if (lease.state === "waiting") {
    using handover = dispatcher.handovers.expect(leaseId, lane, signal);
    if (lease.isNew) await dispatcher.chore.wake();
    // Asking is what keeps a waiter alive, so the wait ends well within its time.
    if (waitMs > 0) await changes.next(Math.min(waitMs, leaseTtlMs / 2), signal, hurry);
    lease = handover.granted ?? (await ask(false));
  }

  if (lease.state === "waiting") {
    return { state: "waiting", place: lease.place, reason: dispatcher.reasonFor(lane) };
  }
  if (lease.state !== "granted") throw refusal(leaseId, lease, maxWaiting);
  const granted = lease.terms;
  const grants = lease.seats.map((seat) => grantOf(leaseId, demand, seat, granted));
  return { state: "granted", grants, ttlMs: granted.ttlMs };
}

export async function releaseLease(
  { database, renewals }: Core,
  leaseId: string,
  tenant: Scope,
): Promise<void> {
  renewals.forget(leaseId);
  if (await database.runSoon("releaseLease", { leaseId, tenant: tenant ?? undefined })) return;
  throw new SlotpoolError("not_found", `Tenant ${tenant} has no lease ${leaseId}.`);
}

function refusal(
  leaseId: string,
  lease: Exclude<ReplyOf<"askLease">, { state: "waiting" | "granted" }>,
  maxWaiting: number,
): SlotpoolError {
  switch (lease.state) {
    case "ended":
      return fromWireError(lease.error);
    case "conflict":
      return new SlotpoolError(
        "conflict",
        `Lease ${leaseId} was asked for with another request. Give each lease an id of its own.`,
      );
    case "busy":
      return new SlotpoolError(
        "busy",
        `The line is full: it holds up to ${maxWaiting} leases and rollouts (--max-waiting), ` +
          `${BOUNDS.waitingLeases} leases, and ${BOUNDS.lanes} different demands. Ask again later.`,
      );
  }
}
