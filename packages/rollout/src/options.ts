import type {
  BlobSource,
  PolicySource,
  RolloutConfig,
  RolloutSecrets,
  Slot,
  Stage,
  Task,
} from "@slotpool/protocol";
import type { Regrade } from "./keeping/restore.ts";
import type { Observer } from "./observer.ts";
import type { Plugins } from "./plugins/plugins.ts";

export interface RolloutOptions {
  rolloutId: string;
  slot: Slot;
  task: Task;
  config: RolloutConfig;
  secrets: RolloutSecrets;
  blobs: BlobSource;
  /** Created if missing. It gets the trajectory and the logs. */
  folder: string;
  /** Abort it with a `SlotpoolError`, which becomes the result's cause. */
  signal: AbortSignal;
  onStage?: (stage: Stage) => void;
  observer?: Observer;
  policy?: PolicySource;
  plugins?: Plugins;
  /** Grades these files, and runs no agent. */
  regrade?: Regrade;
}
