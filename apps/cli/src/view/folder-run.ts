// An output folder, be it ours or SETA's, in the shapes of a pool's run.
import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import {
  DEFAULT_TENANT,
  type RecordedResult,
  RUN_FORMAT_VERSION,
  type RunManifest,
  type RunStatus,
  SlotpoolError,
} from "@slotpool/protocol";
import { z } from "zod";
import { TRIALS_FOLDER } from "../eval/results/files.ts";
import type { KeptTrial } from "../eval/results/output-folder.ts";
import { trialsIn } from "../eval/results/read-folder.ts";
import { compareTaskNames, type Outcome } from "../eval/results/run-info.ts";
import { outcomeOf } from "./outcome.ts";

export interface FolderRun {
  status: RunStatus;
  groups: RunManifest["groups"];
  results: RecordedResult[];
  /** By group, then index. */
  trials: Map<number, { recorded: RecordedResult; folder: string }>[];
}

export async function readFolderRun(
  folder: string,
  id: string,
  warn: (problem: string) => void,
): Promise<FolderRun> {
  if (!existsSync(join(folder, TRIALS_FOLDER))) {
    throw new SlotpoolError(
      "invalid_config",
      `${folder} is no eval's output folder: it has no ${TRIALS_FOLDER}/. Give the folder that ` +
        "holds summary.json.",
    );
  }
  const found: (KeptTrial & { outcome: Outcome })[] = [];
  for await (const { json, ...trial } of trialsIn(folder, warn)) {
    found.push({ ...trial, outcome: outcomeOf(trial.row, json) });
  }
  const taskNames = [...new Set(found.map(({ row }) => row.task_name))].sort(compareTaskNames);
  const groupOf = new Map(taskNames.map((name, group) => [name, group]));
  const trials: FolderRun["trials"] = taskNames.map(() => new Map());
  const groups = taskNames.map((taskName) => ({ taskName, rollouts: 0 }));
  for (const { row, outcome, folder } of found) {
    const [group, index] = [groupOf.get(row.task_name) ?? 0, row.traj_i];
    const place = { group, index, taskName: row.task_name };
    const recorded = { version: RUN_FORMAT_VERSION, ...place, ...outcome, files: null } as const;
    trials[group]?.set(index, { recorded, folder });
    const size = groups[group];
    if (size) size.rollouts = Math.max(size.rollouts, index + 1);
  }
  const results = trials.flatMap((group) => [...group.values()].map(({ recorded }) => recorded));
  const { mtimeMs } = await stat(folder);
  const status: RunStatus = {
    id,
    name: basename(resolve(folder)),
    tenant: DEFAULT_TENANT,
    priority: 0,
    state: "finished",
    createdAtMs: results.reduce(
      (first, { result }) => Math.min(first, result.timings.setup?.startMs ?? first),
      mtimeMs,
    ),
    total: Math.max(
      groups.reduce((sum, { rollouts }) => sum + rollouts, 0),
      await plannedRollouts(folder),
    ),
    waiting: 0,
    running: 0,
    recorded: results.length,
    waitReason: null,
  };
  return { status, groups, results, trials };
}

/** 0 if the summary does not say, as SETA's does not. */
async function plannedRollouts(folder: string): Promise<number> {
  const Counts = z.object({ total_trajs: z.int(), unfinished_count: z.int() });
  try {
    const counts = Counts.parse(JSON.parse(await readFile(join(folder, "summary.json"), "utf8")));
    return counts.total_trajs + counts.unfinished_count;
  } catch {
    return 0;
  }
}
