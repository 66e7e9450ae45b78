// The rows of a run's records/ folder, in SEAGym's layout.
import type { Fields } from "../experiment/input.ts";
import type { UpdateSummary } from "../methods/method.ts";
import type { TaskResult } from "./environment.ts";

export interface Counters {
  train_batch_index: number | null;
  update_repeat_index: number | null;
  num_updates_per_batch: number | null;
  global_update_index: number | null;
  num_train_tasks_seen: number | null;
}

export interface RunIds {
  run_id: string;
  experiment_id: string;
  agent_id: string;
}

/** Says which part of the experiment a row belongs to. */
export interface Placement extends Counters {
  view_name: string;
  mode: string;
  evaluation_point_id: string | null;
  agent_checkpoint_id: string | null;
  baseline_role: "A_0" | "A_T" | "checkpoint" | null;
}

export const NO_PLACEMENT: Omit<Placement, "view_name" | "mode"> = {
  evaluation_point_id: null,
  agent_checkpoint_id: null,
  baseline_role: null,
  train_batch_index: null,
  update_repeat_index: null,
  num_updates_per_batch: null,
  global_update_index: null,
  num_train_tasks_seen: null,
};

export interface TaskRow extends TaskResult, Placement, RunIds {
  split_id: string;
  attributes: Fields;
}

/** A task's row, or an update's, which has no task and no score. */
export interface MetricRow extends Omit<TaskRow, "task_id" | "runtime_seconds"> {
  task_id: string | null;
  update_summary?: UpdateSummary;
}

export interface UpdateRow extends Counters, RunIds {
  summary: UpdateSummary;
}

export interface ViewSummary {
  view_ref: string;
  score: number | null;
  num_tasks: number;
  baseline_score?: number | null;
  gain_vs_A_0?: number | null;
  [more: string]: unknown;
}

export interface Point {
  evaluation_point_id: string;
  type: "initial" | "update_validation" | "replay" | "final" | "checkpoint_eval";
  step: { train_batch_index: number; num_train_tasks_seen: number };
  agent_state: { agent_id: string };
  evaluations: Record<string, ViewSummary>;
  update_assessment: {
    label: "beneficial" | "harmful" | "neutral" | "not_applicable";
    delta_prev?: number;
    threshold_ref?: unknown;
  };
  refs: Fields;
}

/** By the name of their file. */
export interface Records {
  task_results: TaskRow[];
  metric_inputs: MetricRow[];
  verifier_results: Fields[];
  evaluation_points: Point[];
  agent_updates: UpdateRow[];
  agent_checkpoints: Fields[];
  scheduling_decisions: Fields[];
  task_runtimes: { task_id: string; runtime_seconds: number; [more: string]: unknown }[];
}

export function rolloutRecords(rows: TaskRow[]): Partial<Records> {
  return {
    task_results: rows,
    metric_inputs: rows,
    verifier_results: rows.map(({ task_id, view_name, rewards, score, success, error }) => {
      return { task_id, view_name, rewards, score, success, error };
    }),
  };
}

const COST_KEY = /^(tokens|(n_)?(total|input|cache|output)_tokens|cost_usd|tool_calls|wall_time)$/;

export function updateRecords(row: UpdateRow, splitId: string): Partial<Records> {
  const { summary, ...rest } = row;
  const spent = Object.entries(summary.logs.cost ?? summary.metrics.cost ?? {});
  const metricRow: MetricRow = {
    ...NO_PLACEMENT,
    ...rest,
    split_id: splitId,
    task_id: null,
    attributes: {},
    view_name: "agent_update",
    mode: "update",
    score: null,
    success: null,
    rewards: {},
    cost: Object.fromEntries(
      spent.filter(([key, n]) => COST_KEY.test(key) && typeof n === "number"),
    ),
    error: null,
    refs: {},
    update_summary: summary,
  };
  return { agent_updates: [row], metric_inputs: [metricRow] };
}
