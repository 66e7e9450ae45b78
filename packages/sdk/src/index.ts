// What `import … from "slotpool"` gives.
export type {
  Cause,
  ExecRequest,
  FinishedGroup,
  GroupCounts,
  GroupRollout,
  ListedSnapshot,
  NetworkPolicy,
  PoolStatus,
  RecordedResult,
  RolloutResult,
  RunPolicy,
  RunRequest,
  RunStatus,
  Sample,
  SandboxEnd,
  Segment,
  Task,
  Terminal,
} from "@slotpool/protocol";
export { hasCause, SlotpoolError } from "@slotpool/protocol";
export { type Environment, environmentOf, type Source, type StartOptions } from "./environment.ts";
export type { Lease, LeaseOptions, Slot } from "./lease.ts";
export {
  type AnnounceOptions,
  type NextBatch,
  Pool,
  type PoolOptions,
  type Submission,
} from "./pool.ts";
export type { Run } from "./run.ts";
export type { ExecOptions, ExecOutput, Sandbox, Snapshot } from "./sandbox.ts";
