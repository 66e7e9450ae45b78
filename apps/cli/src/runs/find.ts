import type { SchedulerClient } from "@slotpool/client";
import { hasCause, Id, type RunList, type RunStatus, SlotpoolError } from "@slotpool/protocol";
import { schedulerFlag } from "../options.ts";
import { clientOf, type PoolFlags, statusOf } from "../pool/command.ts";

const PAGE_SIZE = 1000;

export async function findRun(
  id: string,
  flags: PoolFlags,
  signal?: AbortSignal,
): Promise<RunStatus> {
  try {
    if (Id.safeParse(id).success) return await clientOf(flags).runStatus(id, signal);
  } catch (error) {
    if (!hasCause(error, "not_found")) throw error;
    // The route is missing too where the address is no scheduler's.
    await statusOf(flags);
  }
  throw new SlotpoolError(
    "not_found",
    `The pool at ${flags.scheduler} has no run "${id}", or it has expired. List the runs with: ` +
      `slotpool runs${schedulerFlag(flags.scheduler)}`,
  );
}

/** The newest `limit` runs. */
export async function listRuns(client: SchedulerClient, limit: number): Promise<RunList> {
  // By id, since a run that is submitted meanwhile moves the later pages on.
  const runs = new Map<string, RunStatus>();
  let total = limit;
  for (let offset = 0; offset < Math.min(limit, total); offset += PAGE_SIZE) {
    const page = await client.listRuns({ offset, limit: Math.min(PAGE_SIZE, limit - offset) });
    for (const run of page.runs) runs.set(run.id, run);
    total = page.total;
  }
  return { runs: [...runs.values()], total };
}
