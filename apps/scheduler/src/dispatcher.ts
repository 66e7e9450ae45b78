import { randomUUID } from "node:crypto";
import type { Logger } from "@slotpool/service";
import { MAX_LEASE_LIFE_MS } from "./bounds.ts";
import { Chore } from "./chore.ts";
import type { Metrics } from "./metrics.ts";
import { type Grant, planLine } from "./plan/plan-line.ts";
import { type Quotas, quotaOf } from "./plan/quotas.ts";
import { PoolReader } from "./pool-reader.ts";
import type { Database } from "./redis/database.ts";

const GRANTS_PER_ROUND = 64;

export interface DispatcherOptions {
  database: Database;
  leaseTtlMs: number;
  quotas: Quotas;
  metrics: Metrics;
  logger: Logger;
  /** Woken when there are jobs to post. */
  outbox: Chore;
  /** Woken when there are failures to store. */
  failedTickets: Chore;
}

/**
 * Reads the line, plans, and has Lua commit each step. Every scheduler does so by itself: a step
 * whose plan another has overtaken changes nothing.
 */
export class Dispatcher {
  readonly chore: Chore;
  private readonly reader: PoolReader;
  private reasons: ReadonlyMap<string, string> = new Map();

  constructor(private readonly options: DispatcherOptions) {
    this.reader = new PoolReader(options.database);
    this.chore = new Chore("serving the line", () => this.round(), options.logger);
  }

  /** Why the entries with this demand wait, as of the last plan. */
  reasonFor(demand: string): string {
    return this.reasons.get(demand) ?? "Waiting for its turn.";
  }

  private async round(): Promise<boolean> {
    const { database, metrics, outbox, failedTickets, quotas } = this.options;
    const pool = await this.reader.read(GRANTS_PER_ROUND);
    metrics.observe(pool);
    if (pool.hasOutbox) void outbox.wake();
    if (pool.hasFailedTickets) void failedTickets.wake();

    const { grants, refusals, reasons } = planLine({ ...pool, quotas }, GRANTS_PER_ROUND);
    this.reasons = reasons;
    // Sent together on one connection, so Redis runs them in the plan's order.
    const committed = await Promise.all([
      ...grants.map((grant) => this.commit(grant)),
      ...refusals.map(({ lane, message, isOfNodes }) =>
        database.run("refuseEntries", {
          demand: lane.id,
          ids: lane.entries.map(({ id }) => id),
          message,
          nodeCount: isOfNodes ? pool.nodes.length : undefined,
        }),
      ),
    ]);
    return committed.includes(true);
  }

  private async commit({ lane, entryId, rollout, placement }: Grant): Promise<boolean> {
    const { database, leaseTtlMs, metrics, quotas } = this.options;
    const quota = quotaOf(quotas, lane.demand.tenant);
    const isGranted =
      lane.demand.kind === "lease"
        ? await database.run("grantLease", { leaseId: entryId, demand: lane.id, placement, quota })
        : await database.run("grantAttempt", {
            ticketId: entryId,
            rollout,
            demand: lane.id,
            placement,
            quota,
            leaseId: `attempt-${randomUUID()}`,
            ttlMs: leaseTtlMs,
            maxLifeMs: MAX_LEASE_LIFE_MS,
          });
    if (isGranted) metrics.grants.inc({ kind: lane.demand.kind });
    return isGranted;
  }
}
