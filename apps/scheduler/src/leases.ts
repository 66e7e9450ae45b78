import {
  fromWireError,
  type LeaseReply,
  type LeaseRequest,
  SlotpoolError,
} from "@slotpool/protocol";
import { BOUNDS, MAX_LEASE_LIFE_MS } from "./bounds.ts";
import type { Core, Poll } from "./core.ts";
import { type Demand, encodeDemand, grantOf } from "./plan/demand.ts";
import type { ReplyOf } from "./redis/scripts.ts";

/** Joins the line or asks again, and waits a while for the grant. */
export async function askLease(
  { database, events, dispatcher, leaseTtlMs }: Core,
  leaseId: string,
  { label, ...request }: Required<LeaseRequest>,
  { waitMs, signal }: Poll,
): Promise<LeaseReply> {
  const demand: Demand = { kind: "lease", ...request };
  const terms = {
    leaseId,
    label,
    demand: encodeDemand(demand),
    ttlMs: leaseTtlMs,
    maxLifeMs: MAX_LEASE_LIFE_MS,
  };
  using changes = events.watch(`lease ${leaseId}`);
  let lease = await database.run("askLease", terms);
  if (lease.state === "waiting" && lease.isNew) {
    await dispatcher.chore.wake();
    lease = await database.run("askLease", terms);
  }
  if (lease.state === "waiting" && waitMs > 0) {
    // Asking is what keeps a waiter alive, so the wait ends well within its time.
    await changes.next(Math.min(waitMs, leaseTtlMs / 2), signal);
    lease = await database.run("askLease", terms);
  }

  if (lease.state === "waiting") {
    return { state: "waiting", place: lease.place, reason: dispatcher.reasonFor(terms.demand) };
  }
  if (lease.state !== "granted") throw refusal(leaseId, lease);
  const { seats, ttlMs, maxLifeMs } = lease;
  const grants = seats.map((seat) => grantOf(leaseId, demand, seat, maxLifeMs));
  return { state: "granted", grants, ttlMs };
}

function refusal(
  leaseId: string,
  lease: Exclude<ReplyOf<"askLease">, { state: "waiting" | "granted" }>,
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
        `The line is full: it holds up to ${BOUNDS.waitingLeases} leases, of ${BOUNDS.lanes} ` +
          "different demands. Ask again later.",
      );
  }
}
