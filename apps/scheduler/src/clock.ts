import { SlotpoolError } from "@slotpool/protocol";
import type { Database } from "./redis/database.ts";

const FORMAT_VERSION = "1";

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
export async function tick(database: Database): Promise<void> {
  const { version } = await database.run("tick", TICK_RULES);
  if (version !== FORMAT_VERSION) {
    throw new SlotpoolError(
      "invalid_config",
      `Redis at ${database.address} holds a pool in format ${version}, and this slotpool reads ` +
        `format ${FORMAT_VERSION}. Upgrade slotpool, or give it another Redis database.`,
    );
  }
}
