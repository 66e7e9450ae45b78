// A run that begins with another's history. Its run.json names the source until the copy is whole,
// so that a resume repeats a copy that was cut short.
import { cpSync, existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { invalid } from "../experiment/input.ts";
import { replaceFolder, writeJson } from "../files.ts";
import { type Checkpoint, checkpointFolder, markLatest, readCheckpoint } from "./checkpoints.ts";
import { clearJournal, type Entry, Journal } from "./journal.ts";
import { snapshotFolder } from "./learner.ts";
import {
  checkpointIds,
  checkSameRun,
  isRunFolder,
  type RunFile,
  readRunFile,
  runFileOf,
} from "./run-folder.ts";

export interface Fork {
  checkpoint: Checkpoint;
  /** The source's steps, up to the one that saved the checkpoint. */
  entries: Entry[];
}

const runDirOf = ({ folder }: Checkpoint): string => dirname(dirname(folder));

/** The folder of the checkpoint that `runDir` was being filled from, if that was cut short. */
export const unfinishedFork = (runDir: string): string | undefined =>
  isRunFolder(runDir) ? readRunFile(runDir).forks_from : undefined;

/** Checks the source, and changes nothing. */
export function planFork(checkpoint: Checkpoint, run: RunFile): Fork {
  const source = runDirOf(checkpoint);
  const all = checkSameRun(source, run).entries;
  const last = all.findIndex((entry) => checkpointIds([entry]).includes(checkpoint.id));
  if (last < 0) {
    throw invalid(
      `The run in ${source} never finished saving ${checkpoint.id}. Use an earlier one.`,
    );
  }
  const entries = all.slice(0, last + 1);
  for (const id of checkpointIds(entries)) readCheckpoint(checkpointFolder(source, id));
  return { checkpoint, entries };
}

/** Leaves `runDir` ready to be resumed. Safe to repeat. */
export function forkRun({ checkpoint, entries }: Fork, runDir: string): void {
  const source = runDirOf(checkpoint);
  clearJournal(runDir);
  const rollouts = entries
    .flatMap(({ records }) => records.task_results ?? [])
    .flatMap(({ refs }) => (typeof refs.job_dir === "string" ? refs.job_dir : []));
  for (const id of checkpointIds(entries)) {
    replaceFolder(checkpointFolder(source, id), checkpointFolder(runDir, id));
  }
  for (const folder of new Set(rollouts)) {
    if (existsSync(join(source, folder)))
      cpSync(join(source, folder), join(runDir, folder), { recursive: true });
  }
  const updates = entries.findLast(({ state }) => state)?.state?.updates ?? 0;
  replaceFolder(checkpoint.stateDir, snapshotFolder(runDir, updates));
  markLatest(runDir, checkpoint.id);
  const journal = new Journal(runDir);
  for (const entry of entries) journal.commit(entry);
  writeJson(runFileOf(runDir), { ...readRunFile(runDir), forks_from: undefined });
}
