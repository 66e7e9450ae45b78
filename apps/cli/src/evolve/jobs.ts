// Sets of rollouts on a backend, each kept in a folder like an eval's.
import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { type Cause, SlotpoolError } from "@slotpool/protocol";
import type { TaskSource } from "@slotpool/tasks";
import type { Backend, Session } from "../eval/backends/backend.ts";
import { visitEach } from "../eval/backends/concurrency.ts";
import { collectLeftoverRun } from "../eval/backends/farm.ts";
import { configText } from "../eval/config/load.ts";
import { Progress } from "../eval/display/progress.ts";
import { countRollouts, type Work } from "../eval/plan.ts";
import { TRIALS_FOLDER } from "../eval/results/files.ts";
import { explainWriteFailure } from "../eval/results/fill.ts";
import { type KeptTrial, OutputFolder, rolloutKey } from "../eval/results/output-folder.ts";
import { readState, readTrials } from "../eval/results/read-folder.ts";
import { isSettled, OUTPUT_FORMAT_VERSION } from "../eval/results/run-info.ts";
import type { FarmRun } from "../eval/results/state.ts";
import type { Actor } from "./actors.ts";

/** Failures that lie in one task, and that no waiting mends. */
const TASK_CAUSES: readonly (string | undefined)[] = [
  "invalid_task",
  "unsupported_task",
  "too_large",
  "never_fits",
  "image_build_failed",
  "setup_failed",
  "stage_timeout",
  "verifier_broken",
] satisfies Cause[];

export interface PoolJob {
  folder: string;
  actor: Actor;
  /** One for each rollout. */
  sources: TaskSource[];
}

interface OpenJob extends PoolJob {
  output: OutputFolder;
  leftovers: FarmRun[];
}

/** Each job's trials, in the order of its sources. Those that have a reward are not run again. */
export async function runJobs(
  backend: Backend,
  jobs: readonly PoolJob[],
  signal: AbortSignal,
): Promise<KeptTrial[][]> {
  const progress = new Progress(process.stderr);
  const opened = await Promise.all(jobs.map(openJob));
  const config = jobs[0]?.actor.loaded.config;
  // The farm takes no limit.
  const workers =
    config?.terminal_env.runtime.env_type === "farm" ? null : (config?.workers ?? null);
  const inJob = (
    job: OpenJob,
    signal: AbortSignal,
    act: (session: Session) => Promise<void>,
  ): Promise<void> =>
    act(sessionOf(job, { workers, progress, signal })).catch((error: unknown) => {
      throw explainWriteFailure(error, job.folder);
    });
  progress.start(countRollouts(opened.flatMap((job) => workOf(job, workers))));
  try {
    await visitEach(opened, opened.length, signal, (job, signal) =>
      inJob(job, signal, async (session) => {
        for (const run of job.leftovers) await collectLeftoverRun(run, session);
      }),
    );
    const parts = partsOf(opened, workers);
    await visitEach(parts, workers ?? parts.length, signal, ({ job, work }, signal) =>
      inJob(job, signal, (session) => backend.run(work, session)),
    );
  } finally {
    progress.stop();
    for (const { output } of opened) output.close();
  }
  signal.throwIfAborted();
  return Promise.all(jobs.map(trialsOf));
}

/** Drops what an earlier process left without a reward. */
async function openJob(job: PoolJob): Promise<OpenJob> {
  const { folder, actor } = job;
  const output = new OutputFolder(folder, actor.loaded.config);
  const leftovers = (await readState(folder))?.farm_runs ?? [];
  await output.begin(undefined, { farm_runs: leftovers });
  const kept = (await readTrials(folder, () => {})).filter(({ row }) =>
    isSettled(row.reward, row.error_info.cause),
  );
  output.count(kept);
  const keptFolders = new Set(kept.map((trial) => trial.folder));
  for (const name of await readdir(join(folder, TRIALS_FOLDER))) {
    const path = join(folder, TRIALS_FOLDER, name);
    if (!keptFolders.has(path)) await rm(path, { recursive: true, force: true });
  }
  return { ...job, output, leftovers };
}

/** Numbers the tries of each task. */
function rolloutsOf({ sources }: PoolJob): { source: TaskSource; index: number }[] {
  const counts = new Map<string, number>();
  return sources.map((source) => {
    const index = counts.get(source.name) ?? 0;
    counts.set(source.name, index + 1);
    return { source, index };
  });
}

/** A backend's `workers` counts groups, so under a limit each rollout is a group of its own. */
function workOf(job: OpenJob, workers: number | null): Work[] {
  const groups = new Map<string, Work>();
  for (const { source, index } of rolloutsOf(job)) {
    if (job.output.has(source.name, index)) continue;
    const key = workers === null ? source.name : rolloutKey(source.name, index);
    groups.set(key, { source, trajIndexes: [...(groups.get(key)?.trajIndexes ?? []), index] });
  }
  return [...groups.values()];
}

/**
 * What each call of the backend gets. Its limit holds within a call, so jobs that share one are
 * handed over a rollout at a time. A lone job goes whole, which lets the pool look ahead.
 */
function partsOf(jobs: OpenJob[], workers: number | null): { job: OpenJob; work: Work[] }[] {
  const whole = jobs
    .map((job) => ({ job, work: workOf(job, workers) }))
    .filter(({ work }) => work.length > 0);
  if (workers === null || whole.length === 1) return whole;
  return whole.flatMap(({ job, work }) => work.map((one) => ({ job, work: [one] })));
}

function sessionOf(
  job: OpenJob,
  shared: Pick<Session, "workers" | "progress" | "signal">,
): Session {
  const { output, actor } = job;
  const description: Session["description"] = {
    format_version: OUTPUT_FORMAT_VERSION,
    config: configText(actor.loaded),
    dataset: actor.loaded.config.dataset,
    tasks: null,
    skipped_tasks: [],
  };
  return { ...shared, settings: actor.settings, description, output };
}

async function trialsOf(job: PoolJob): Promise<KeptTrial[]> {
  const trials = await readTrials(job.folder, () => {});
  const byKey = new Map(trials.map((it) => [rolloutKey(it.row.task_name, it.row.traj_i), it]));
  return rolloutsOf(job).map(({ source, index }) => {
    const trial = byKey.get(rolloutKey(source.name, index));
    if (trial) return trial;
    throw new SlotpoolError(
      "cancelled",
      `The rollout of ${source.name} in ${job.folder} was cancelled.`,
    );
  });
}

/** To go on through an outage would spend the whole experiment on rollouts that measure nothing. */
export function checkNoOutage(trials: readonly KeptTrial[]): void {
  const lost = trials.filter(
    ({ row }) => row.reward === null && !TASK_CAUSES.includes(row.error_info.cause),
  );
  const example = lost[0]?.row.error_info;
  if (example === undefined || lost.length * 2 <= trials.length) return;
  throw new SlotpoolError(
    "internal",
    `${lost.length} of ${trials.length} rollouts failed for a reason that is not the agent's, such as ` +
      `${example.cause}: ${example.error_message}\nMend that, or add --allow-unscored to go on without them.`,
  );
}
