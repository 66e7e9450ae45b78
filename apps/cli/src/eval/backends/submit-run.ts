import { SchedulerClient, type SchedulerClientOptions } from "@slotpool/client";
import { hasCause, type RunRequest, type RunStatus } from "@slotpool/protocol";
import type { Session } from "./backend.ts";

/** Submits a run, and says why if the pool makes it wait. */
export async function submitRun(
  scheduler: SchedulerClientOptions,
  runId: string,
  request: RunRequest,
  { progress, signal }: Pick<Session, "progress" | "signal">,
): Promise<RunStatus> {
  const submit = (options: SchedulerClientOptions): Promise<RunStatus> =>
    new SchedulerClient(options).submitRun(runId, request, signal);
  try {
    return await submit({ ...scheduler, patienceMs: 0 });
  } catch (error) {
    if (!hasCause(error, "busy", "scheduler_unreachable", "store_failed")) throw error;
    progress.say(`Waiting to submit the run. ${error.message}`);
    return submit(scheduler);
  }
}
