// The agent loop on the pool's runners: this process uploads tasks and collects results.
import { randomUUID } from "node:crypto";
import { basename } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { failedResult, hasCause, SlotpoolError, type Task } from "@slotpool/protocol";
import { counted } from "../../terminal/words.ts";
import type { Settings } from "../config/settings.ts";
import type { Work } from "../plan.ts";
import type { FarmRun } from "../results/state.ts";
import { type Backend, finish, packTask, type Session } from "./backend.ts";
import { visitEach } from "./concurrency.ts";
import { followRun } from "./follow-run.ts";
import { checkPool, OUTAGE_PATIENCE_MS, slotsOf } from "./pool-check.ts";

const CONCURRENT_UPLOADS = 4;
/** How long a run outlives an eval that was killed outright. */
const ABANDON_AFTER_MS = 300_000;

export async function openFarm({ scheduler }: Settings, signal: AbortSignal): Promise<Backend> {
  const { nodes, runners } = await checkPool(scheduler, signal);
  if (runners.length === 0) {
    throw new SlotpoolError(
      "invalid_config",
      `The pool at ${scheduler.url} has no runner, and env_type farm needs one. Start one with ` +
        `"slotpool runner --scheduler ${scheduler.url}", or use env_type remote_docker.`,
    );
  }
  const client = new SchedulerClient({ ...scheduler, patienceMs: OUTAGE_PATIENCE_MS });
  const size = `${counted(slotsOf(nodes), "slot")}, ${counted(runners.length, "runner")}`;
  return {
    description: `the farm at ${scheduler.url} (${size})`,
    run: (work, session) => runOnFarm(client, work, session),
    close: () => Promise.resolve(),
  };
}

async function runOnFarm(
  client: SchedulerClient,
  work: readonly Work[],
  session: Session,
): Promise<void> {
  const { settings, output, signal } = session;
  const groups = await uploadTasks(client, work, session);
  if (groups.length === 0 || signal.aborted) return;

  const run: FarmRun = {
    run_id: `eval-${randomUUID()}`,
    groups: groups.map(({ task, trajIndexes }) => ({ task_name: task.name, traj_is: trajIndexes })),
  };
  await output.rememberRun(run);
  const request = {
    name: basename(output.path),
    config: settings.rollout,
    secrets: settings.secrets,
    groups: groups.map(({ task, trajIndexes }) => ({ task, rollouts: trajIndexes.length })),
    abandonAfterMs: ABANDON_AFTER_MS,
  };
  await followRun(client, run, session, {
    submit: (signal) => client.submitRun(run.run_id, request, signal),
    keeps: ({ failure }) => failure?.cause !== "cancelled",
  });
}

/** A task that turns out to be broken while it is packed fails alone. */
async function uploadTasks(
  client: SchedulerClient,
  work: readonly Work[],
  session: Session,
): Promise<{ task: Task; trajIndexes: number[] }[]> {
  const packed = new Map<Work, Task>();
  await visitEach(work, CONCURRENT_UPLOADS, session.signal, async (item, signal) => {
    session.progress.preparing(`uploading task ${packed.size + 1} of ${work.length}`);
    try {
      packed.set(item, await packTask(item.source, client.blobs, { ...session, signal }));
    } catch (error) {
      if (signal.aborted) return;
      if (!hasCause(error, "invalid_task", "unsupported_task", "too_large")) throw error;
      const outcome = { result: failedResult("lease", error), earlierFailures: [] };
      for (const index of item.trajIndexes) {
        await finish(session, session.output.newTrial(item.source.name, index), outcome);
      }
    }
  });
  return work.flatMap((item) => {
    const task = packed.get(item);
    return task ? [{ task, trajIndexes: item.trajIndexes }] : [];
  });
}
