// An evaluation point's summary of its views.
import type { ExperimentConfig } from "../experiment/config.ts";
import { gainOf, meanScore } from "../metrics/scores.ts";
import type { Point, TaskRow, ViewSummary } from "./records.ts";
import type { Run } from "./stage.ts";

export function newPoint(run: Run, id: string, type: Point["type"], step: Point["step"]): Point {
  return {
    evaluation_point_id: id,
    type,
    step,
    agent_state: { agent_id: run.experiment.agent.id },
    evaluations: {},
    update_assessment: { label: "not_applicable" },
    refs: { metric_inputs: "records/metric_inputs.jsonl" },
  };
}

export function summarize(
  ref: string,
  ids: readonly string[],
  rows: readonly TaskRow[],
): ViewSummary {
  return { view_ref: ref, subset_id: ids.join("+"), score: meanScore(rows), num_tasks: ids.length };
}

export function summarizeFinal(
  view: string,
  ids: readonly string[],
  trained: readonly TaskRow[],
  initial: readonly TaskRow[],
): ViewSummary {
  return {
    ...summarize(view, ids, trained),
    agent_checkpoint_id: "A_T",
    baseline_checkpoint_id: "A_0",
    baseline_score: meanScore(initial),
    gain_vs_A_0: gainOf(trained, initial),
    num_baseline_tasks: initial.length,
  };
}

export function assess(
  { metrics }: ExperimentConfig,
  current: readonly TaskRow[],
  previous: readonly TaskRow[],
): Point["update_assessment"] {
  const { min_improvement, harm_tolerance, threshold_ref } = metrics.update_assessment;
  const delta = gainOf(current, previous);
  if (delta === null) return { label: "not_applicable" };
  const label =
    delta >= min_improvement ? "beneficial" : delta <= -harm_tolerance ? "harmful" : "neutral";
  return { label, delta_prev: delta, threshold_ref };
}

/** One line for the user. */
export function describePoint({
  evaluation_point_id: id,
  evaluations,
  update_assessment,
}: Point): string {
  const scores = Object.entries(evaluations).map(
    ([view, { score }]) => `${view} ${score?.toFixed(3) ?? "unscored"}`,
  );
  const { label } = update_assessment;
  return `${id}: ${scores.join(", ") || "no view"}${label === "not_applicable" ? "" : ` (${label})`}`;
}
