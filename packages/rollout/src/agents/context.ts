import type { AgentConfig, BlobSource, Sandbox, Task } from "@slotpool/protocol";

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
  /** Aborts on cancellation, and when the sandbox ends. */
  signal: AbortSignal;
}
