import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import type { Backend, Session } from "./backends/backend.ts";
import { collectLeftoverRun } from "./backends/follow-run.ts";
import { configText } from "./config/load.ts";
import type { Progress } from "./display/progress.ts";
import { countRollouts, remainingWork, type Work } from "./plan.ts";
import type { Prepared } from "./prepare.ts";
import { OutputFolder } from "./results/output-folder.ts";
import { OUTPUT_FORMAT_VERSION } from "./results/run-info.ts";
import type { Summary } from "./results/summary.ts";

const SUMMARY_REFRESH_MS = 15_000;

export interface Execution {
  summary: Summary;
  /** What stopped the eval early, other than Ctrl-C. */
  error?: unknown;
}

/** Fills an empty output folder. With no work left, there need be no backend. */
export async function execute(
  prepared: Prepared,
  path: string,
  backend: Backend | undefined,
  { progress, signal }: Pick<Session, "progress" | "signal">,
): Promise<Execution> {
  const { settings, plan, earlier } = prepared;
  const { workers, n_trajs: groupSize } = prepared.loaded.config;
  const output = await openOutput(prepared, path);
  const session: Session = { settings, workers, output, progress, signal };
  const remaining = (): Work[] =>
    remainingWork(plan.tasks, groupSize, (name, index) => output.has(name, index));
  const writeSummary = (): Promise<Summary> => output.writeSummary(countRollouts(remaining()));

  const done = new AbortController();
  const refreshing = refresh(writeSummary, progress, done.signal);
  let error: unknown;
  progress.say(`Writing to ${output.path}`);
  progress.start(countRollouts(prepared.work));
  try {
    for (const run of earlier.farmRuns) await collectLeftoverRun(run, session);
    await backend?.run(remaining(), session);
  } catch (thrown) {
    error = explainWriteFailure(thrown, output.path);
  }
  progress.stop();
  done.abort();
  await refreshing;
  const summary = await writeSummary().catch((thrown: unknown) => {
    throw error ?? explainWriteFailure(thrown, output.path);
  });
  return { summary, error };
}

async function openOutput(prepared: Prepared, path: string): Promise<OutputFolder> {
  const { loaded, plan, earlier, only } = prepared;
  const config = { ...loaded.config, trial_name: loaded.config.trial_name || basename(path) };
  const output = new OutputFolder(path, config, {
    format_version: OUTPUT_FORMAT_VERSION,
    tasks: only ?? null,
    farm_runs: earlier.farmRuns,
  });
  // The dataset's full path, so that a resume works from any folder.
  const saved = configText({ ...loaded, config: { ...config, dataset: plan.datasetPath } });
  try {
    await output.begin(saved, [...earlier.kept.values()]);
    for (const task of plan.skipped) await output.skip(task);
  } catch (error) {
    throw explainWriteFailure(error, path);
  }
  return output;
}

async function refresh(
  write: () => Promise<unknown>,
  progress: Progress,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    await write().catch((error) => progress.warn(`Cannot write the summary: ${messageOf(error)}`));
    await sleep(SUMMARY_REFRESH_MS, undefined, { signal }).catch(() => {});
  }
}

function explainWriteFailure(error: unknown, folder: string): unknown {
  if (!(error instanceof Error && "syscall" in error)) return error;
  return new SlotpoolError(
    "store_failed",
    `Cannot write to ${folder} (${error.message}). Make room or restore access, then resume.`,
    { cause: error },
  );
}
