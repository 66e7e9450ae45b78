// The agent loop in this process, on slots leased one at a time: `docker` and `remote_docker`.
import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Failure,
  failedResult,
  type Lease,
  prospectOf,
  type RolloutResult,
  requirementsOf,
  shouldRetry,
  stopsRun,
  type Task,
} from "@slotpool/protocol";
import { Plugins, runRollout } from "@slotpool/rollout";
import type { TaskSource } from "@slotpool/tasks";
import type { Work } from "../plan.ts";
import { newTrial } from "../results/output-folder.ts";
import { costOfRollout, type Trial } from "../results/run-info.ts";
import { taskDigest } from "../task-digest.ts";
import { finish, type Leasing, packTask, type Session, type TaskSink } from "./backend.ts";
import { Brake, type Meter } from "./brake.ts";
import { visitEach, withLinkedSignal } from "./concurrency.ts";
import { announceComing, type ComingTask } from "./look-ahead.ts";

const FIRST_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 8000;
/** When filling the pool, one rollout waits behind each slot, so that no slot stands idle. */
const ROLLOUTS_PER_SLOT = 2;

interface Rollout {
  trial: Trial;
  task: ComingTask;
}

interface Shared extends Leasing {
  brake: Brake;
  plugins: Plugins;
}

export function runLeased(
  leasing: Leasing,
  work: readonly Work[],
  session: Session,
): Promise<void> {
  const groups = work.map(({ source, trajIndexes }) => {
    const task = { pack: packOnce(source, leasing.blobs, session), unbegun: trajIndexes.length };
    return { task, rollouts: trajIndexes.map((i) => ({ trial: newTrial(source.name, i), task })) };
  });
  return withLinkedSignal([session.signal], async (over) => {
    const brake = new Brake(session, over);
    const running = runGroups(
      groups.map(({ rollouts }) => rollouts),
      { ...leasing, brake, plugins: Plugins.anywhere() },
      { ...session, signal: over.signal },
    );
    const { tenant, requires } = session.settings.standing;
    const tasks = groups.map(({ task }) => task);
    const announcing =
      leasing.announcer &&
      announceComing(
        leasing.announcer,
        tasks,
        { tenant, requires, config: session.settings.rollout },
        over.signal,
      );
    try {
      await running;
    } finally {
      over.abort();
      await announcing;
    }
  });
}

function runGroups(groups: Rollout[][], leasing: Shared, session: Session): Promise<void> {
  const runAll = (rollouts: Rollout[], limit: number, signal: AbortSignal): Promise<void> =>
    visitEach(rollouts, limit, signal, (rollout, signal) =>
      runToResult(rollout, leasing, { ...session, signal }),
    );
  if (session.workers === null) {
    return runAll(groups.flat(), leasing.slots * ROLLOUTS_PER_SLOT, session.signal);
  }
  return visitEach(groups, session.workers, session.signal, (group, signal) =>
    runAll(group, group.length, signal),
  );
}

/** Packs when the first rollout asks, and again only after a failure. */
function packOnce(source: TaskSource, blobs: TaskSink, session: Session): () => Promise<Task> {
  let packed: Promise<Task> | undefined;
  return () => {
    packed ??= packTask(source, blobs, session).catch((error: unknown) => {
      packed = undefined;
      throw error;
    });
    return packed;
  };
}

async function runToResult(rollout: Rollout, leasing: Shared, session: Session): Promise<void> {
  const { trial } = rollout;
  const { progress, signal } = session;
  const earlierFailures: Failure[] = [];
  const { brake } = leasing;
  const giveUp = (result: RolloutResult): void =>
    session.output.spend(trial, costOfRollout({ result, earlierFailures }));
  rollout.task.unbegun--;
  try {
    for (let attempt = 1; !signal.aborted && brake.mayBegin(); attempt++) {
      const result = await brake.metered(signal, (meter) =>
        attemptOnce(rollout, leasing, session, meter),
      );
      const { failure } = result;
      if (failure && (signal.aborted || failure.cause === "cost_limit")) return giveUp(result);
      if (failure && stopsRun(failure.cause)) brake.stopAll(failure);
      if (!failure || !shouldRetry(result, attempt, session.settings.rollout.maxAttempts)) {
        return await finish(session, trial, { result, earlierFailures });
      }
      progress.retrying(trial, failure);
      const backoffMs = Math.min(FIRST_BACKOFF_MS * 2 ** (attempt - 1), MAX_BACKOFF_MS);
      await sleep(backoffMs, undefined, { signal }).catch(() => {});
      await rm(session.output.folderOf(trial), { recursive: true, force: true });
      if (signal.aborted || !brake.mayBegin()) return giveUp(result);
      earlierFailures.push(failure);
    }
  } finally {
    progress.left(trial);
  }
}

async function attemptOnce(
  { trial, task: { pack } }: Rollout,
  { pool, blobs, plugins }: Shared,
  { settings, output, progress }: Session,
  { signal, observer, enter }: Meter,
): Promise<RolloutResult> {
  let task: Task;
  let lease: Lease;
  progress.entered(trial, "lease");
  try {
    task = await pack();
    trial.taskDigest ??= taskDigest(task);
    trial.datasetRevision = task.datasetRevision;
    const requires = requirementsOf(task, settings.standing.requires);
    lease = await pool.acquire(
      {
        ...settings.standing,
        requires,
        resources: task.resources,
        label: trial.uid,
        expects: prospectOf(task, 1, settings.rollout),
      },
      { signal, onWait: ({ reason }) => progress.waiting(reason) },
    );
  } catch (error) {
    return failedResult("lease", error);
  }
  try {
    const [slot] = lease.slots;
    if (slot === undefined) return failedResult("lease", new Error("The lease holds no slot."));
    return await withLinkedSignal([signal, lease.signal], (either) =>
      runRollout({
        rolloutId: randomUUID(),
        slot,
        task,
        config: settings.rollout,
        secrets: settings.secrets,
        blobs,
        folder: output.folderOf(trial),
        signal: either.signal,
        plugins,
        observer,
        onStage: (stage) => {
          enter(stage);
          progress.entered(trial, stage);
        },
      }),
    );
  } finally {
    await lease.release();
  }
}
