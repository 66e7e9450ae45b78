import { existsSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "@slotpool/protocol";
import type { Fields } from "../experiment/input.ts";
import { gainsOf } from "../metrics/gains.ts";
import { checkpointFolder, readCheckpoint } from "./checkpoints.ts";
import { Journal } from "./journal.ts";
import { checkpointIds, isFinished, readRunFile } from "./run-folder.ts";

/** SEAGym's keys, then ours. It may be called while the run goes on. */
export function inspectRun(runDir: string): Fields {
  const { kind, method } = readRunFile(runDir);
  const journal = new Journal(runDir);
  const { records, entries } = journal;
  const checkpoints = checkpointIds(entries);
  return {
    run_dir: runDir,
    metrics: existsSync(join(runDir, "metrics.json")),
    task_results: records.task_results.length,
    evaluation_points: records.evaluation_points.length,
    checkpoints_dir: checkpointFolder(runDir, ""),
    latest_checkpoint: checkpointFolder(runDir, "latest_checkpoint.json"),
    kind,
    method,
    finished: isFinished(journal),
    last_step: entries.at(-1)?.key ?? null,
    updates: records.agent_updates.length,
    unscored: records.task_results.filter(({ score }) => score === null).length,
    checkpoints,
    problems: checkpoints.flatMap((id) => problemsOf(checkpointFolder(runDir, id))),
    final_gains: gainsOf(records.metric_inputs).final,
  };
}

function problemsOf(checkpoint: string): string[] {
  try {
    readCheckpoint(checkpoint);
    return [];
  } catch (error) {
    return [messageOf(error)];
  }
}
