import type { RenewalReply } from "@slotpool/protocol";
import { BOUNDS } from "./bounds.ts";
import type { Database } from "./redis/database.ts";
import type { Scope } from "./scope.ts";

/** Less than an ended lease's id stays spent, so no id that is remembered can be another lease's. */
const MEMORY_MS = 0.8 * BOUNDS.endedLeaseMs;
const MAX_REMEMBERED = 500_000;

interface Memory {
  /** Each lease that Redis called plain, with the scope that it was renewed in. */
  plain: Map<string, Scope>;
  /** Of the first of them. */
  since?: { epoch: string; clockMs: number };
  untilMs: number;
}

const newMemory = (): Memory => ({ plain: new Map(), untilMs: performance.now() + MEMORY_MS });

/**
 * Renews leases, and remembers which are plain: see renew-leases.lua. Reading each lease's record
 * is most of a renewal's cost, and Redis need not read those again.
 */
export class Renewals {
  private memory = newMemory();

  constructor(
    private readonly database: Database,
    private readonly leaseTtlMs: number,
  ) {}

  /** Another tenant's lease is answered as one that the scheduler never had. */
  async renew(ids: readonly string[], scope: Scope): Promise<RenewalReply> {
    if (performance.now() >= this.memory.untilMs) this.memory = newMemory();
    const { memory } = this;
    const plainIds: string[] = [];
    const leaseIds: string[] = [];
    for (const id of ids) (memory.plain.get(id) === scope ? plainIds : leaseIds).push(id);
    const { stop, unknown, plain, ...now } = await this.database.run("renewLeases", {
      leaseIds,
      tenant: scope ?? undefined,
      plainTtlMs: this.leaseTtlMs,
      plainIds,
      since: memory.since,
    });
    memory.since ??= now;
    const { epoch, clockMs } = memory.since;
    if (epoch !== now.epoch || now.clockMs > clockMs + BOUNDS.plainMs) {
      memory.untilMs = 0;
    } else if (now.clockMs >= clockMs && memory.plain.size < MAX_REMEMBERED) {
      for (const id of plain) memory.plain.set(id, scope);
    }
    for (const { leaseId } of stop) this.forget(leaseId);
    return { stop, unknown };
  }

  /** It only saves memory: Redis notices a lease that has ended. */
  forget(leaseId: string): void {
    this.memory.plain.delete(leaseId);
  }
}
