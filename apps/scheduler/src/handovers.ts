import type { Granted } from "./redis/scripts.ts";

export interface Handover extends Disposable {
  readonly demand: string;
  readonly signal: AbortSignal;
  granted: Granted | undefined;
}

/**
 * The leases whose holders are on the line to this scheduler. If it makes such a grant itself, it
 * hands it over, which spares the request another script. Any other grant is found by asking.
 */
export class Handovers {
  private readonly byLease = new Map<string, Handover>();

  /** For a request that has seen its own lease waiting with this demand. */
  expect(leaseId: string, demand: string, signal: AbortSignal): Handover {
    const handover: Handover = {
      demand,
      signal,
      granted: undefined,
      [Symbol.dispose]: () => {
        if (this.byLease.get(leaseId) === handover) this.byLease.delete(leaseId);
      },
    };
    this.byLease.set(leaseId, handover);
    return handover;
  }

  /** After a loss of Redis an id may be somebody else's, so the demand must be the same too. */
  find(leaseId: string, demand: string): Handover | undefined {
    const handover = this.byLease.get(leaseId);
    return handover?.demand === demand && !handover.signal.aborted ? handover : undefined;
  }
}
