import type { Database } from "./redis/database.ts";
import type { ReplyOf } from "./redis/scripts.ts";

export const TICK_MS = 500;

const TICK_RULES = {
  /** An outage of any length ages leases by no more than this. */
  maxStepMs: 2 * TICK_MS,
  /** Long enough for a node manager to restart. Then the node's leases end. */
  nodeLostMs: 60_000,
  /** Until then a lost node still counts towards what could ever fit. */
  nodeForgottenMs: 600_000,
  limit: 2000,
};

/** Advances the pool clock, and ends whatever is overdue. */
export function tick(database: Database): Promise<ReplyOf<"tick">> {
  return database.run("tick", TICK_RULES);
}
