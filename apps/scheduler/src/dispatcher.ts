import { randomUUID } from "node:crypto";
import type { Logger } from "@slotpool/service";
import { wantsOfRollout } from "./ahead/rollouts.ts";
import { MAX_LEASE_LIFE_MS } from "./bounds.ts";
import { Chore } from "./chore.ts";
import { Handovers } from "./handovers.ts";
import type { Metrics } from "./metrics.ts";
import { type Grant, type Plan, planLine } from "./plan/plan-line.ts";
import { type Quotas, quotaOf } from "./plan/quotas.ts";
import { PoolReader, type Snapshot } from "./pool-reader.ts";
import type { Database } from "./redis/database.ts";
import type { Events } from "./redis/events.ts";
import type { Manifests } from "./runs/manifests.ts";

const GRANTS_PER_PLAN = 256;
/** The least that a plan reads of the line, shared between its lanes. */
const ENTRIES_READ = 32;

export interface DispatcherOptions {
  database: Database;
  events: Events;
  manifests: Manifests;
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
  readonly handovers = new Handovers();
  /** As of the last plan. */
  pool: Snapshot | undefined;
  private readonly reader: PoolReader;
  private reasons: Plan["reasons"] = new Map();
  /** How far to read each lane. It follows how much of a lane recent plans have served. */
  private depth = ENTRIES_READ;

  constructor(private readonly options: DispatcherOptions) {
    this.reader = new PoolReader(options.database);
    this.chore = new Chore("serving the line", () => this.round(), options.logger);
  }

  /** Why the entries with this demand wait, as of the last plan. */
  reasonFor(demand: string): string {
    const reason = this.reasons.get(demand)?.();
    if (reason) this.reasons.set(demand, () => reason);
    return reason ?? "Waiting for its turn.";
  }

  private async round(): Promise<boolean> {
    let { pool, plan } = await this.plan();
    // Whoever waits for this round must not be passed over for a shallow read.
    while (plan.isCut && this.depth < GRANTS_PER_PLAN) {
      this.depth = Math.min(this.depth * 4, GRANTS_PER_PLAN);
      ({ pool, plan } = await this.plan());
    }
    this.reasons = plan.reasons;
    const least = Math.ceil(ENTRIES_READ / Math.max(pool.lanes.length, 1));
    const served = plan.refusals.length > 0 ? this.depth : mostOfOneLane(plan);
    this.depth = Math.min(
      Math.max(least, 2 * served, Math.floor(this.depth * 0.8)),
      GRANTS_PER_PLAN,
    );

    const { database } = this.options;
    const committed = await Promise.all([
      this.grantLeases(plan.grants.filter(({ lane }) => lane.demand.kind === "lease")),
      this.grantAttempts(plan.grants.filter(({ lane }) => lane.demand.kind === "rollout")),
      ...plan.refusals.map(({ lane, message, isOfNodes }) =>
        database.run("refuseEntries", {
          demand: lane.id,
          ids: lane.entries.map(({ id }) => id),
          message,
          nodeCount: isOfNodes ? pool.nodes.length : undefined,
        }),
      ),
    ]);
    const outcomes = committed.flat();
    // A whole plan that held leaves nothing to do until something changes, which wakes the next.
    const isDone =
      !plan.isCut &&
      plan.grants.length < GRANTS_PER_PLAN &&
      plan.refusals.length === 0 &&
      !outcomes.includes(false);
    return !isDone && outcomes.includes(true);
  }

  private async plan(): Promise<{ pool: Snapshot; plan: Plan }> {
    const { metrics, outbox, failedTickets, quotas, manifests } = this.options;
    const pool = await this.reader.read(this.depth);
    this.pool = pool;
    metrics.observe(pool);
    if (pool.hasOutbox) void outbox.wake();
    if (pool.hasFailedTickets) void failedTickets.wake();
    const line = { ...pool, quotas, wantsOfRollout: wantsOfRollout.bind(null, manifests) };
    return { pool, plan: planLine(line, GRANTS_PER_PLAN) };
  }

  private async grantLeases(grants: Grant[]): Promise<boolean[]> {
    const { database, events, quotas } = this.options;
    const calls = grants.map(({ lane, entryId, placement }) => ({
      leaseId: entryId,
      demand: lane.id,
      placement,
      quota: quotaOf(quotas, lane.demand.tenant),
      isAwaited: this.handovers.find(entryId, lane.id) !== undefined,
    }));
    const replies = await database.runEach("grantLease", calls);
    const outcomes = calls.map(({ leaseId, demand }, at) => {
      const reply = replies[at] ?? false;
      if (typeof reply === "boolean") return reply;
      const handover = this.handovers.find(leaseId, demand);
      if (handover) handover.granted = reply;
      return true;
    });
    // Sooner than by way of Redis.
    for (const { entryId } of this.note(grants, outcomes)) events.emit(`lease ${entryId}`);
    return outcomes;
  }

  private async grantAttempts(grants: Grant[]): Promise<boolean[]> {
    const { database, leaseTtlMs, quotas, outbox } = this.options;
    const calls = grants.map(({ lane, entryId, rollout, placement }) => ({
      ticketId: entryId,
      rollout,
      demand: lane.id,
      placement,
      quota: quotaOf(quotas, lane.demand.tenant),
      leaseId: `attempt-${randomUUID()}`,
      ttlMs: leaseTtlMs,
      maxLifeMs: MAX_LEASE_LIFE_MS,
    }));
    const outcomes = await database.runEach("grantAttempt", calls);
    if (this.note(grants, outcomes).length > 0) void outbox.wake();
    return outcomes;
  }

  /** Gives the grants that were made. */
  private note(grants: Grant[], outcomes: boolean[]): Grant[] {
    const made = grants.filter((_, at) => outcomes[at]);
    for (const grant of made) {
      this.reader.noteGranted(grant);
      this.options.metrics.granted(grant);
    }
    return made;
  }
}

function mostOfOneLane({ grants }: Plan): number {
  const counts = new Map<unknown, number>();
  for (const { lane } of grants) counts.set(lane, (counts.get(lane) ?? 0) + 1);
  return Math.max(0, ...counts.values());
}
