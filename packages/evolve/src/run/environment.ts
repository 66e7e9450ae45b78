// Where a run's rollouts happen. The CLI supplies the real runtimes.
import type { TaskRecord } from "../experiment/task-index.ts";
import type { HarnessFiles } from "../harness.ts";

export type Cost = Record<string, number>;

/** One try at one task. With no score, it failed for a reason that is not the agent's. */
export interface TaskResult {
  task_id: string;
  rewards: Record<string, number>;
  score: number | null;
  success: boolean | null;
  cost: Cost;
  runtime_seconds: number | null;
  error: string | null;
  refs: Record<string, unknown>;
}

/** The rollouts of one view with one harness. */
export interface Job {
  /** Unique in the run, the same on a resume, and fit to name a folder. */
  key: string;
  view: string;
  mode: string;
  /** One for each rollout, in the order in which to start them. A task may come more than once. */
  tasks: TaskRecord[];
  harness: HarnessFiles;
}

/** What a rollout was asked, and its steps in the Agent Trajectory Interchange Format. */
export interface Transcript {
  instruction: string;
  steps: Record<string, unknown>[];
}

export interface Environment {
  /** Runs the jobs at once, but for the rollouts that are finished. Results are in their order. */
  run(jobs: readonly Job[]): Promise<TaskResult[][]>;
  transcriptOf(result: TaskResult): Transcript;
}

export function scored(
  { scoring }: TaskRecord,
  rewards: Record<string, number>,
  error: string | null,
): Pick<TaskResult, "rewards" | "score" | "success" | "error"> {
  const reward = rewards[scoring.main_reward_key] ?? 0;
  const isEnough = reward >= scoring.success_threshold;
  const score = scoring.score_transform === "binary_threshold" ? Number(isEnough) : reward;
  return { rewards, score, success: isEnough && error === null, error };
}
