import { z } from "zod";
import { Digest } from "./blobs.ts";
import { DEFAULT_TENANT, Priority } from "./pool.ts";
import { RolloutConfig, RolloutSecrets } from "./rollout-config.ts";
import { Failure, RolloutResult } from "./rollout-result.ts";
import { Id } from "./sandbox.ts";
import { Task } from "./task.ts";

export const RUN_FORMAT_VERSION = 1;

/** The body of `PUT /v1/runs/:runId`. The tasks' blobs are uploaded first. */
export const RunRequest = z.object({
  name: z.string().max(300).default(""),
  tenant: Id.default(DEFAULT_TENANT),
  priority: Priority.default(0),
  config: RolloutConfig,
  secrets: RolloutSecrets.prefault({}),
  groups: z.array(z.object({ task: Task, rollouts: z.int().min(1).max(100_000) })).min(1),
  /** Cancel the run once nobody has followed it for this long. By default it goes on. */
  abandonAfterMs: z.int().positive().optional(),
});
export type RunRequest = z.input<typeof RunRequest>;

export const RunStatus = z.object({
  id: Id,
  name: z.string(),
  tenant: Id,
  priority: Priority,
  /** A run that is `finished` or `cancelled` has a result for every rollout. */
  state: z.enum(["running", "cancelling", "finished", "cancelled"]),
  createdAtMs: z.number(),
  total: z.int(),
  waiting: z.int(),
  running: z.int(),
  recorded: z.int(),
  /** Why the waiting rollouts wait, if any do. */
  waitReason: z.string().nullable(),
});
export type RunStatus = z.infer<typeof RunStatus>;

/** The one result of a rollout of a run. */
export const RecordedResult = z.object({
  version: z.literal(RUN_FORMAT_VERSION),
  /** The position of its group in the request. */
  group: z.int().min(0),
  /** Its position in the group. */
  index: z.int().min(0),
  taskName: z.string(),
  result: RolloutResult,
  /** What ended each attempt before the last. */
  earlierFailures: z.array(Failure),
  /** A gzipped tar of the rollout's folder. */
  files: Digest.nullable(),
});
export type RecordedResult = z.infer<typeof RecordedResult>;

/** The reply to `GET /v1/runs/:runId/results?cursor=N&waitMs=N`, in the order of recording. */
export const ResultsPage = z.object({
  results: z.array(RecordedResult),
  /** Where the next page starts. */
  cursor: z.int().min(0),
  status: RunStatus,
});
export type ResultsPage = z.infer<typeof ResultsPage>;
