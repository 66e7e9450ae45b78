export type { Runtime } from "./experiment/components.ts";
export type { ModelEntry } from "./experiment/config.ts";
export { type Experiment, loadExperiment } from "./experiment/experiment.ts";
export { listed } from "./experiment/input.ts";
export { ANCHOR_VARIABLES, checkoutAround, expand, resolvePath } from "./experiment/paths.ts";
export type { TaskRecord } from "./experiment/task-index.ts";
export { fileName } from "./files.ts";
export { presentHarness } from "./harness.ts";
export type {
  Batch,
  EditRequest,
  Message,
  Method,
  MethodContext,
  Services,
  Trajectory,
  UpdateContext,
  UpdateResult,
} from "./methods/method.ts";
export { openMethod } from "./methods/open-method.ts";
export { type BatchPlan, planOf, planWarnings, taskIdsOf } from "./plan/plan.ts";
export { type Figures, writeReports } from "./reports/write.ts";
export { type Checkpoint, findCheckpoint } from "./run/checkpoints.ts";
export { deterministicEnvironment } from "./run/deterministic.ts";
export {
  type Cost,
  type Environment,
  type Job,
  scored,
  type TaskResult,
  type Transcript,
} from "./run/environment.ts";
export { evaluate } from "./run/evaluate.ts";
export { inspectRun } from "./run/inspect.ts";
export type { Point } from "./run/records.ts";
export { describeRun, LOCK_FILE } from "./run/run-folder.ts";
export type { Run } from "./run/stage.ts";
export { decideStart, openRun, type StartRequest } from "./run/start.ts";
export { train } from "./run/train.ts";
