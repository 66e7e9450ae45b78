// Beginning a run's folder, and deciding whether an existing one may be gone on with.
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import type { Experiment } from "../experiment/experiment.ts";
import { check, Fields, invalid, listed, readJson } from "../experiment/input.ts";
import { folderDigest, jsonText, writeAtomically, writeJson } from "../files.ts";
import { type BatchPlan, taskIdsOf } from "../plan/plan.ts";
import { isObject, sha256 } from "../python/values.ts";
import { checkpointFolder, readCheckpoint } from "./checkpoints.ts";
import { type Entry, Journal, journalFolder, RUN_FORMAT_VERSION } from "./journal.ts";
import { snapshotFolder } from "./learner.ts";

/** Held by the process that is writing to the folder. */
export const LOCK_FILE = "run.lock";

const RunFile = z.object({
  version: z.literal(RUN_FORMAT_VERSION, "it is from a newer slotpool"),
  kind: z.enum(["train", "eval"]),
  method: z.string(),
  /** All that decides the run's results. Where it runs is no part of that. */
  identity: Fields,
  /** The folder of another run's checkpoint, for as long as its history is not wholly copied. */
  forks_from: z.string().optional(),
});
export type RunFile = z.infer<typeof RunFile>;

export const runFileOf = (runDir: string): string => join(journalFolder(runDir), "run.json");

export const isRunFolder = (runDir: string): boolean => existsSync(runFileOf(runDir));

/** Whether the folder holds more than a run leaves when it is killed before it has begun. */
export function hasContent(runDir: string): boolean {
  const names = existsSync(runDir) ? readdirSync(runDir) : [];
  return isRunFolder(runDir) || names.some((name) => ![LOCK_FILE, "journal"].includes(name));
}

export function readRunFile(runDir: string): RunFile {
  if (!isRunFolder(runDir)) {
    throw invalid(`${runDir} is not the folder of a slotpool run: it has no journal/run.json.`);
  }
  const file = runFileOf(runDir);
  return check(RunFile, readJson(file, "the run's description").value, file);
}

/** `outside` is what only the caller knows, such as the model and the tasks' files. */
export function describeRun(
  kind: RunFile["kind"],
  experiment: Experiment,
  plan: BatchPlan,
  outside: Fields,
): RunFile {
  const { index, text, split, method } = experiment;
  const digestOf = (value: unknown): string => sha256(jsonText(value)).slice(0, 16);
  const tasks = taskIdsOf(plan).map((id) => {
    const { source: _, ...record } = index.get(id);
    return [id, digestOf(record)];
  });
  const identity = {
    config: JSON.parse(text),
    split_manifest: digestOf(split),
    batch_plan: digestOf([plan.train_batches, plan.views]),
    task_index: Object.fromEntries(tasks),
    ...outside,
  };
  const label = method.kind === "module" || method.kind === "program" ? method.name : method.kind;
  return JSON.parse(jsonText({ version: RUN_FORMAT_VERSION, kind, method: label, identity }));
}

function differences(was: unknown, is: unknown, path: string): string[] {
  if (isObject(was) && isObject(is)) {
    return [...new Set([...Object.keys(was), ...Object.keys(is)])].flatMap((key) =>
      differences(was[key], is[key], path ? `${path}.${key}` : key),
    );
  }
  const [before, after] = [was, is].map((value) => JSON.stringify(value) ?? "unset");
  if (before === after) return [];
  const isShown = `${before}${after}`.length <= 80 && !/^"[0-9a-f]{16,}"$/.test(before ?? "");
  return [isShown ? `${path} (was ${before}, is ${after})` : path];
}

/** Throws unless `runDir` holds the same experiment, with whole checkpoints and state. */
export function checkResumable(runDir: string, wanted: RunFile): Journal {
  const journal = checkSameRun(runDir, wanted);
  for (const id of checkpointIds(journal.entries)) readCheckpoint(checkpointFolder(runDir, id));
  const state = journal.states.at(-1);
  const folder = state && snapshotFolder(runDir, state.updates);
  if (!folder || (existsSync(folder) && folderDigest(folder) === state.digest)) return journal;
  throw invalid(
    `The method's saved state, ${folder}, is missing or has been changed. Restore it, or go on ` +
      "in a new --run-dir with --resume-from-checkpoint.",
  );
}

export function isFinished({ runDir, records }: Journal): boolean {
  const last = readRunFile(runDir).kind === "train" ? "final" : "checkpoint_eval";
  return records.evaluation_points.some(({ type }) => type === last);
}

export function checkSameRun(runDir: string, wanted: RunFile): Journal {
  const saved = readRunFile(runDir);
  if (saved.kind === "eval" && wanted.kind === "train") {
    throw invalid(`${runDir} holds an eval, not a training run. Give another --run-dir.`);
  }
  // An eval makes no update.
  const ignored = wanted.kind === "eval" ? { update_model: undefined } : {};
  const changes = differences(
    { ...saved.identity, ...ignored },
    { ...wanted.identity, ...ignored },
    "",
  );
  if (changes.length === 0) return new Journal(runDir);
  throw invalid(
    `The experiment has changed since the run in ${runDir} began: ${listed(changes)}. Undo ` +
      `that, or start a new run. The run's own config is in ${join(runDir, "inputs")}.`,
  );
}

export const checkpointIds = (entries: readonly Entry[]): string[] =>
  entries
    .flatMap(({ records }) => records.agent_checkpoints ?? [])
    .map((row) => String(row.checkpoint_id));

/** Only a run's folder is ever emptied, be it ours or SEAGym's. */
export function checkOverwritable(runDir: string): void {
  const isRun = isRunFolder(runDir) || existsSync(join(runDir, "inputs", "batch_plan.json"));
  if (isRun || !hasContent(runDir)) return;
  throw invalid(`${runDir} is not a run's folder, so --overwrite leaves it alone. Give another.`);
}

export function emptyRunFolder(runDir: string): void {
  // The journal goes last: until then the folder is still known as a run's.
  const names = readdirSync(runDir).filter(
    (name) => ![LOCK_FILE, "runtime", "journal"].includes(name),
  );
  for (const name of [...names, "journal"])
    rmSync(join(runDir, name), { recursive: true, force: true });
}

/** Safe to repeat. */
export function beginRun(
  runDir: string,
  run: RunFile,
  experiment: Experiment,
  plan: BatchPlan,
): void {
  if (!isRunFolder(runDir)) writeJson(runFileOf(runDir), run);
  const input = (name: string): string => join(runDir, "inputs", `${name}.json`);
  if (!existsSync(input("batch_plan"))) {
    writeAtomically(input("experiment_config"), experiment.text);
    writeJson(input("split_manifest"), experiment.split);
    writeJson(input("batch_plan"), plan);
  }
  const frozen = experiment.batchPlanPath;
  if (frozen !== undefined && !existsSync(frozen)) writeJson(frozen, plan);
}
