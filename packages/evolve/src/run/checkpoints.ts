import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { messageOf } from "@slotpool/protocol";
import { z } from "zod";
import { check, type Fields, invalid, readJson } from "../experiment/input.ts";
import { folderDigest, replaceFolder, writeJson } from "../files.ts";
import { type HarnessFiles, harnessFolder, readHarness } from "../harness.ts";
import { RUN_FORMAT_VERSION } from "./journal.ts";
import type { RunIds, TaskRow } from "./records.ts";

const MANIFEST_FILE = "checkpoint.json";
const STATE_FOLDER = "baseline_state";
const LATEST_FILE = "latest_checkpoint.json";

export interface CheckpointRequest {
  id: string;
  type: "initial" | "epoch" | "evaluation_point" | "final";
  /** An earlier checkpoint of the same state, which then is not copied again. */
  aliasOf?: string;
  epoch: number;
  batch: number;
  updates: number;
  tasksSeen: number;
  lastValidation: readonly TaskRow[];
  metadata: Fields;
}

/** A checkpoint that has been found whole. */
export interface Checkpoint {
  id: string;
  folder: string;
  stateDir: string;
  harness: HarnessFiles;
}

export const checkpointFolder = (runDir: string, id: string): string =>
  join(runDir, "checkpoints", id);

/** Writes a checkpoint of the state in `state.folder`, and returns its row for the records. */
export function writeCheckpoint(
  runDir: string,
  ids: RunIds,
  state: { folder: string; digest: string; methodName: string },
  request: CheckpointRequest,
): Fields {
  const { id, type, aliasOf, updates } = request;
  const folder = checkpointFolder(runDir, id);
  const stateRef = aliasOf ? `../${aliasOf}/${STATE_FOLDER}` : STATE_FOLDER;
  if (!aliasOf) replaceFolder(state.folder, join(folder, STATE_FOLDER));
  const metadata = {
    kind: type,
    train_batch_index: request.batch,
    num_train_tasks_seen: request.tasksSeen,
    alias_of: aliasOf,
    ...request.metadata,
  };
  const manifest = {
    format_version: RUN_FORMAT_VERSION,
    checkpoint_id: id,
    checkpoint_type: type,
    created_at: new Date().toISOString(),
    run_id: ids.run_id,
    experiment_id: ids.experiment_id,
    trainer_state: {
      epoch: request.epoch,
      train_batch_index: request.batch,
      global_step: updates,
      updates_completed: updates,
      num_train_tasks_seen: request.tasksSeen,
      checkpoint_id: id,
      previous_update_validation_results: request.lastValidation.map(resultOf),
    },
    metadata,
    refs: {
      baseline_state: stateRef,
      batch_plan: "inputs/batch_plan.json",
      config: "inputs/experiment_config.json",
    },
    baseline: {
      type: aliasOf ? "baseline_checkpoint_alias" : "baseline_checkpoint",
      baseline_id: state.methodName,
      alias_of: aliasOf,
      source_checkpoint_id: aliasOf,
      state_ref: stateRef,
      state_digest: state.digest,
      update_index: updates,
    },
  };
  writeJson(join(folder, MANIFEST_FILE), manifest);
  markLatest(runDir, id);
  return { ...ids, checkpoint_id: id, checkpoint_type: type, metadata, manifest };
}

export function markLatest(runDir: string, id: string): void {
  const latest = { checkpoint_id: id, path: `${id}/${MANIFEST_FILE}` };
  writeJson(checkpointFolder(runDir, LATEST_FILE), latest);
}

function resultOf(row: TaskRow): Fields {
  const { task_id, view_name, mode, rewards, score, success, cost, runtime_seconds, error, refs } =
    row;
  return { task_id, view_name, mode, rewards, score, success, cost, runtime_seconds, error, refs };
}

const Manifest = z.object({
  checkpoint_id: z.string(),
  format_version: z.literal(RUN_FORMAT_VERSION, "it is from a newer slotpool").optional(),
  baseline: z.object({ state_ref: z.string(), state_digest: z.string().optional() }),
});

/** `name` is a path, or else an id or `latest` in `runDir`. */
export function findCheckpoint(name: string, runDir: string | undefined): Checkpoint {
  if (/[/\\]/.test(name) || (runDir === undefined && existsSync(name))) {
    return readCheckpoint(resolve(basename(name) === MANIFEST_FILE ? dirname(name) : name));
  }
  if (runDir === undefined) {
    throw invalid(`Give the checkpoint ${name} as a path, or name its run with --run-dir.`);
  }
  if (name !== "latest") return readCheckpoint(checkpointFolder(runDir, name));
  const file = checkpointFolder(runDir, LATEST_FILE);
  const { value } = readJson(file, "the latest checkpoint's name");
  const latest = check(z.object({ checkpoint_id: z.string() }), value, file);
  return readCheckpoint(checkpointFolder(runDir, latest.checkpoint_id));
}

export function readCheckpoint(folder: string): Checkpoint {
  const broken = (why: string): Error =>
    invalid(`The checkpoint ${folder} is broken. ${why} Restore it, or use another checkpoint.`);
  if (!existsSync(folder)) throw invalid(`There is no checkpoint at ${folder}. Check its name.`);
  let manifest: z.infer<typeof Manifest>;
  try {
    const file = join(folder, MANIFEST_FILE);
    manifest = check(Manifest, readJson(file, "its manifest").value, file);
  } catch (error) {
    throw broken(messageOf(error));
  }
  const { state_ref: ref, state_digest: digest } = manifest.baseline;
  if (digest === undefined) {
    throw invalid(
      `The checkpoint ${folder} was not written by slotpool, so it holds no harness for ` +
        "slotpool's agent. To start from its lessons, see baseline.state.local_dir in docs/evolve.md.",
    );
  }
  const stateDir = resolve(folder, ref);
  if (!existsSync(stateDir)) throw broken(`Its state, ${stateDir}, is missing.`);
  if (folderDigest(stateDir) !== digest) {
    throw broken(`A file in ${stateDir} has been changed, added or removed since it was saved.`);
  }
  const harness = readHarness(harnessFolder(stateDir));
  return { id: manifest.checkpoint_id, folder, stateDir, harness };
}
