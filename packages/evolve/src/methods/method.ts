import { z } from "zod";
import { Fields } from "../experiment/input.ts";
import type { HarnessFiles } from "../harness.ts";
import type { Cost, Transcript } from "../run/environment.ts";

/** One scored rollout of a training task. */
export interface Trajectory extends Transcript {
  task_id: string;
  attributes: Fields;
  success: boolean;
  score: number;
  /** The largest of `rewards`. */
  reward: number;
  rewards: Record<string, number>;
  cost: Cost;
  runtime_seconds: number | null;
  error: string | null;
}

/** All three count from 1, over the whole run. */
export interface Batch {
  update_index: number;
  batch_index: number;
  epoch: number;
  trajectories: Trajectory[];
}

export interface MethodContext {
  /** Copied into each checkpoint, and put back on a resume. */
  stateDir: string;
  /** In `stateDir`. The agent gets what is here. */
  harnessDir: string;
  /** The experiment's `baseline.config`. */
  config: Fields;
  signal: AbortSignal;
}

export interface Message {
  role: "system" | "user" | "assistant";
  content: string;
}

export interface EditRequest {
  instruction: string;
  /** By path under /workspace. */
  files: HarnessFiles;
  /** The paths under /workspace to bring back. */
  collect: string[];
  image: string;
  maxTurns: number;
  timeoutSec: number;
}

/** What `chat` and `edit` spend is added to the update's cost, and is not spent again on a resume. */
export interface UpdateContext extends MethodContext {
  /** Asks the update model. If the prompt is too long for it, the error's `code` is `too_large`. */
  chat(messages: Message[]): Promise<string>;
  /**
   * Sets the update model to work in a sandbox with no network. Gives the folder that holds what
   * was collected, which a model made, or undefined if the model wrecked the sandbox.
   */
  edit(request: EditRequest): Promise<string | undefined>;
}

export const UpdateResult = z.object({
  /** By default, whether the harness differs. */
  changed: z.boolean().optional(),
  status: z.string().optional(),
  metrics: Fields.default({}),
  logs: z.looseObject({ cost: z.record(z.string(), z.number()).optional() }).default({}),
  artifacts: Fields.default({}),
});
export type UpdateResult = z.input<typeof UpdateResult>;

export interface UpdateSummary extends Required<z.output<typeof UpdateResult>> {
  type: "baseline_update";
  update_index: number;
  num_records: number;
}

type Returns<T> = T | Promise<T>;

/** A way to improve a harness. One that keeps its state in `stateDir` needs only `update`. */
export interface Method {
  initialize?(context: MethodContext): Returns<void>;
  update(batch: Batch, context: UpdateContext): Returns<UpdateResult | undefined>;
  /** Writes to `stateDir` what is held in memory. It follows `initialize` and each `update`. */
  save?(context: MethodContext): Returns<void>;
  /** Takes the place of `initialize` on a resume, once `stateDir` is put back. */
  load?(context: MethodContext): Returns<void>;
}

/** The update model and the pool, as the CLI supplies them. */
export interface Services {
  chat(messages: Message[]): Promise<{ text: string; cost: Cost }>;
  /** With a `key` that has finished, it runs nothing. */
  edit(key: string, request: EditRequest): Promise<{ folder: string | undefined; cost: Cost }>;
}
