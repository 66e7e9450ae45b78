// What an output folder needs beyond its results. A farm run carries it as metadata.
import { Digest, RolloutResult } from "@slotpool/protocol";
import { z } from "zod";
import { OUTPUT_FORMAT_VERSION } from "./run-info.ts";

const Indexes = z.array(z.int().min(0));

export const EvalDescription = z.object({
  format_version: z.literal(OUTPUT_FORMAT_VERSION),
  /** The text of eval_config.yaml, which holds no key. */
  config: z.string(),
  /** As it was written. In `config` it is a full path. */
  dataset: z.string(),
  /** What `--tasks` chose; null is the whole dataset. */
  tasks: z.array(z.string()).nullable(),
  skipped_tasks: z.array(
    z.object({ task_name: z.string(), cause: z.string(), message: z.string() }),
  ),
});
export type EvalDescription = z.infer<typeof EvalDescription>;

/** A task that turned out to be broken while it was packed. Its rollouts are not in the run. */
export const BrokenTask = z.object({
  task_name: z.string(),
  traj_is: Indexes,
  result: RolloutResult,
});
export type BrokenTask = z.infer<typeof BrokenTask>;

/** A run's `metadata.eval`. */
export const EvalMetadata = EvalDescription.extend({
  broken_tasks: z.array(BrokenTask),
  /** One for each of the run's. With no `traj_is`, its rollouts count from 0, as on a first run. */
  groups: z.array(z.object({ task_digest: Digest, traj_is: Indexes.optional() })),
});
export type EvalMetadata = z.infer<typeof EvalMetadata>;
