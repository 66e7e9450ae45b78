// `runtime_scheduling`: the order in which a job's tasks start. Their rows keep the plan's order.
import type { ExperimentConfig } from "../experiment/config.ts";
import type { Fields } from "../experiment/input.ts";
import { sum } from "../metrics/scores.ts";
import { shuffled } from "../python/random.ts";
import { byCodePoint } from "../python/values.ts";
import type { Records, TaskRow } from "./records.ts";

type History = Pick<Records, "scheduling_decisions" | "task_runtimes">;

export interface Decision {
  decision_index: number;
  mode: string;
  policy: string;
  workers: number;
  original_task_ids: string[];
  scheduled_task_ids: string[];
  predictions: Record<string, number | null>;
  cold_start: boolean;
}

/** Undefined where scheduling does not apply. `pending` decisions are not in the history yet. */
export function decideOrder(
  config: ExperimentConfig,
  history: History,
  job: { mode: string; ids: string[]; pending: number },
): Decision | undefined {
  const { enabled, apply_to, policy, estimator, random_seed } = config.runtime_scheduling;
  if (!enabled || !apply_to.includes(job.mode)) return undefined;
  const made = history.scheduling_decisions.length + job.pending;
  const weight = 2 / (estimator.k + 1);
  const averages = new Map<string, number>();
  for (const { task_id: id, runtime_seconds: seconds } of history.task_runtimes) {
    const earlier = averages.get(id);
    averages.set(id, earlier === undefined ? seconds : weight * seconds + (1 - weight) * earlier);
  }
  const isCold = job.ids.some((id) => !averages.has(id));
  let order = job.ids;
  if (policy === "random") order = shuffled(order, BigInt((random_seed ?? config.seed) + made));
  if (policy === "lpt" && !isCold) order = longestFirst(order, averages);
  return {
    decision_index: made + 1,
    mode: job.mode,
    policy,
    workers: config.backend.n_concurrent ?? 1,
    original_task_ids: job.ids,
    scheduled_task_ids: order,
    predictions: Object.fromEntries(job.ids.map((id) => [id, averages.get(id) ?? null])),
    cold_start: isCold,
  };
}

function longestFirst(ids: readonly string[], seconds: ReadonlyMap<string, number>): string[] {
  return ids.toSorted((a, b) => (seconds.get(b) ?? 0) - (seconds.get(a) ?? 0) || byCodePoint(a, b));
}

export function schedulingRecords(decision: Decision, rows: readonly TaskRow[]): History {
  const runtimes = rows.flatMap(({ task_id, runtime_seconds, success, error }) =>
    runtime_seconds === null
      ? []
      : { decision_index: decision.decision_index, task_id, runtime_seconds, success, error },
  );
  const seconds = new Map(runtimes.toReversed().map((row) => [row.task_id, row.runtime_seconds]));
  const train_batch_index = rows[0]?.mode === "train" ? rows[0].train_batch_index : null;
  return {
    scheduling_decisions: [
      { ...decision, train_batch_index, diagnostics: diagnose(decision, seconds) },
    ],
    task_runtimes: runtimes,
  };
}

function diagnose(
  { scheduled_task_ids: order, workers }: Decision,
  seconds: Map<string, number>,
): Fields {
  if (order.some((id) => !seconds.has(id))) return { available: false, reason: "missing_runtime" };
  const makespan = (ids: readonly string[]): number => {
    const loads = new Array<number>(workers).fill(0);
    for (const id of ids) {
      const least = Math.min(...loads);
      loads[loads.indexOf(least)] = least + (seconds.get(id) ?? 0);
    }
    return Math.max(...loads);
  };
  const distinct = [...new Set(order)];
  const times = distinct.map((id) => seconds.get(id) ?? 0);
  return {
    available: true,
    actual_makespan_seconds: makespan(order),
    lower_bound_seconds: Math.max(...times, sum(times) / workers),
    hindsight_lpt_seconds: makespan(longestFirst(distinct, seconds)),
  };
}

export function schedulingSummary(config: ExperimentConfig, history: History): Fields {
  const seconds = history.task_runtimes.map((row) => row.runtime_seconds);
  return {
    policy: config.runtime_scheduling.policy,
    ema_k: config.runtime_scheduling.estimator.k,
    cold_start: "none",
    decisions_completed: history.scheduling_decisions.length,
    tasks_with_history: new Set(history.task_runtimes.map((row) => row.task_id)).size,
    runtime_observations: seconds.length,
    mean_runtime_seconds: seconds.length > 0 ? sum(seconds) / seconds.length : null,
  };
}
