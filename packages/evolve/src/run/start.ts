// What a command is to do with its run's folder. Deciding changes nothing, so that bad input is
// refused before a model is called or a file is touched.
import { existsSync, realpathSync, statSync } from "node:fs";
import { sep } from "node:path";
import type { Experiment } from "../experiment/experiment.ts";
import { invalid } from "../experiment/input.ts";
import type { BatchPlan } from "../plan/plan.ts";
import { type Checkpoint, findCheckpoint, readCheckpoint } from "./checkpoints.ts";
import { type Fork, forkRun, planFork, unfinishedFork } from "./fork.ts";
import { Journal } from "./journal.ts";
import {
  beginRun,
  checkOverwritable,
  checkResumable,
  checkSameRun,
  emptyRunFolder,
  hasContent,
  isFinished,
  isRunFolder,
  type RunFile,
} from "./run-folder.ts";

export interface StartRequest {
  runDir: string;
  resume?: boolean;
  overwrite?: boolean;
  /** What a training goes on from, or an eval assesses. */
  checkpoint?: Checkpoint;
}

export interface Start {
  runDir: string;
  run: RunFile;
  empties: boolean;
  fork?: Fork;
  /** A resume that found no trace of a run. */
  startsAnew?: boolean;
  /** Whether no rollout is left to run. */
  isDone: boolean;
}

const isWithin = (path: string, folder: string): boolean =>
  existsSync(folder) && (realpathSync(path) + sep).startsWith(realpathSync(folder) + sep);

export function decideStart(run: RunFile, experiment: Experiment, request: StartRequest): Start {
  const { runDir, checkpoint, overwrite = false } = request;
  if (existsSync(runDir) && !statSync(runDir).isDirectory()) {
    throw invalid(`${runDir} is a file. Give a folder as --run-dir.`);
  }
  const { firstState } = experiment;
  if (firstState && (runDir + sep).startsWith(firstState + sep)) {
    throw invalid(
      `baseline.state.local_dir, which is copied into the run, holds ${runDir}. Keep the two apart.`,
    );
  }
  const start: Start = { runDir, run, empties: overwrite, isDone: false };
  const isOwn = checkpoint !== undefined && isWithin(checkpoint.folder, runDir);
  if (overwrite) {
    checkOverwritable(runDir);
    const lost = [experiment.file, checkpoint?.folder].find(
      (path) => path && isWithin(path, runDir),
    );
    if (lost) throw invalid(`--overwrite would delete ${lost}. Give another --run-dir.`);
  }

  const source = overwrite ? undefined : unfinishedFork(runDir);
  if (source !== undefined) {
    const cutShort = `The run in ${runDir} was cut short while it copied ${source}`;
    if (run.kind === "eval" || !(request.resume || checkpoint?.folder === source))
      throw invalid(`${cutShort}. Finish it with train --resume, or give another --run-dir.`);
    if (!existsSync(source))
      throw invalid(`${cutShort}, which is gone. Put that back, or start a new run.`);
    checkSameRun(runDir, run);
    return { ...start, fork: planFork(readCheckpoint(source), run) };
  }
  if (run.kind === "eval" && isRunFolder(runDir) && !overwrite) {
    checkSameRun(runDir, run);
    return start;
  }
  if (request.resume || isOwn) {
    if (!existsSync(runDir))
      throw invalid(`There is no run to resume at ${runDir}. Check --run-dir.`);
    // It was killed before it had written anything.
    if (!hasContent(runDir)) return { ...start, startsAnew: true };
    const journal = checkResumable(runDir, run);
    if (checkpoint && checkpoint.stateDir !== findCheckpoint("latest", runDir).stateDir) {
      throw invalid(
        `The run in ${runDir} has gone past ${checkpoint.id}, and going back would discard that work. ` +
          `Give --resume-from-checkpoint ${checkpoint.folder} with a new --run-dir.`,
      );
    }
    return { ...start, isDone: isFinished(journal) };
  }
  if (hasContent(runDir) && !overwrite) {
    const resume = run.kind === "train" ? "--resume to go on with its run, or " : "";
    throw invalid(
      `${runDir} is not empty. Give another --run-dir, or add ${resume}--overwrite to replace it.`,
    );
  }
  if (run.kind === "eval" || checkpoint === undefined) return start;
  return { ...start, fork: planFork(checkpoint, run) };
}

/** The caller holds the folder's lock. */
export function openRun(start: Start, experiment: Experiment, plan: BatchPlan): Journal {
  const { runDir, fork } = start;
  if (start.empties) emptyRunFolder(runDir);
  beginRun(runDir, { ...start.run, forks_from: fork?.checkpoint.folder }, experiment, plan);
  if (fork) forkRun(fork, runDir);
  const journal = new Journal(runDir);
  journal.rewriteRecords();
  return journal;
}
