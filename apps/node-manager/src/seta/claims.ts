import { randomUUID } from "node:crypto";
import { callJson, callVoid, type Peer, SchedulerClient } from "@slotpool/client";
import type { ApiKey, SlotGrant } from "@slotpool/protocol";
import { ClaimReply, type ClaimRequest } from "@slotpool/service";

/** SETA's clients never retry, so a start rides out a scheduler's restart for them. */
const CLAIM_PATIENCE_MS = 20_000;
/** SETA's clients abandon a close after 20 s. */
const RETURN_TIMEOUT_MS = 2000;
/** One that is dropped ends anyway, for want of renewal. */
const MAX_UNRETURNED = 10_000;

export interface SchedulerAddress {
  url: string;
  apiKey: ApiKey;
}

/** The one-slot leases that the node holds for its sessions. */
export class Claims {
  readonly #unreturned = new Set<string>();

  constructor(public scheduler: SchedulerAddress) {}

  async take(request: ClaimRequest, signal: AbortSignal): Promise<SlotGrant> {
    const leaseId = `seta-${randomUUID()}`;
    const call = { method: "PUT", path: pathOf(leaseId), json: request, signal } as const;
    try {
      return (await callJson(this.#peer(CLAIM_PATIENCE_MS), call, ClaimReply)).grant;
    } catch (error) {
      // It may have been granted, and only the reply lost.
      void this.giveBack(leaseId);
      throw error;
    }
  }

  /** Never throws: while the scheduler is away, `keepUp` tries again. */
  async giveBack(leaseId: string): Promise<boolean> {
    const signal = AbortSignal.timeout(RETURN_TIMEOUT_MS);
    try {
      await callVoid(this.#peer(0), { method: "DELETE", path: pathOf(leaseId), signal });
      this.#unreturned.delete(leaseId);
      return true;
    } catch {
      if (this.#unreturned.size < MAX_UNRETURNED) this.#unreturned.add(leaseId);
      return false;
    }
  }

  /** Renews the claims in use, and returns those that could not be returned before. Never throws. */
  async keepUp(leaseIds: string[]): Promise<void> {
    if (leaseIds.length > 0) {
      // The node's own reports hear of those that have ended.
      await new SchedulerClient({ ...this.scheduler, patienceMs: 0 })
        .renewLeases(leaseIds)
        .catch(() => {});
    }
    for (const leaseId of this.#unreturned) if (!(await this.giveBack(leaseId))) break;
  }

  #peer(patienceMs: number): Peer {
    const unreachable = "scheduler_unreachable";
    return { ...this.scheduler, name: "the scheduler", unreachable, patienceMs };
  }
}

const pathOf = (leaseId: string): string => `/v1/seta/claims/${leaseId}`;
