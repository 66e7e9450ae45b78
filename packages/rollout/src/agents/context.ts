import type { AgentConfig, BlobSource, Sandbox, Task } from "@slotpool/protocol";
import type { Observer } from "../observer.ts";

export interface AgentContext {
  config: AgentConfig;
  /** With its variables filled in. */
  task: Task;
  sandbox: Sandbox;
  blobs: BlobSource;
  modelApiKey?: string;
  rolloutId: string;
  /** Where the agent's files are written. */
  folder: string;
  timeLimitMs: number;
  observer?: Observer;
  /** Aborts on cancellation, and when the sandbox ends. */
  signal: AbortSignal;
}
