// metrics.json, by SEAGym's formulas.
import type { ExperimentConfig } from "../experiment/config.ts";
import { invalid } from "../experiment/input.ts";
import type { MetricRow } from "../run/records.ts";
import { type Comparison, finalComparisons, pointComparisons } from "./comparisons.ts";
import { fieldStats, splitCosts, tokenStats } from "./costs.ts";
import { gainOf, groupBy, mapGroups, mean, meanScore } from "./scores.ts";

type Settings = ExperimentConfig["metrics"];
type Metric = (rows: readonly MetricRow[], settings: Settings) => unknown;

const successRate = (rows: MetricRow[]): number => mean(rows.map(({ success }) => Number(success)));

const byView =
  (of: (rows: MetricRow[]) => number | null): Metric =>
  (rows) => {
    const scored = rows.filter(({ score }) => score !== null);
    const keyOf = (row: MetricRow): string =>
      [row.view_name, row.baseline_role].filter(Boolean).join(".");
    return mapGroups(groupBy(scored, keyOf), of);
  };

function gains(
  comparisons: Comparison[],
  shape = (gain: number): number => gain,
): Record<string, number> {
  return Object.fromEntries(
    comparisons.flatMap(({ name, after, before }) => {
      const gain = gainOf(after, before);
      return gain === null ? [] : [[name, shape(gain)]];
    }),
  );
}

const validationGains = (
  rows: readonly MetricRow[],
  against: "prev" | "base",
): Record<string, number> => gains(pointComparisons(rows, "update_validation", against));

const costField =
  (field: string): Metric =>
  (rows) =>
    splitCosts(rows, (costs) => fieldStats(costs, field));

const METRICS = {
  success_rate: byView(successRate),
  mean_score: byView(meanScore),
  domain_macro_success_rate: byView((rows) => {
    const domains = groupBy(rows, ({ attributes: { domain = "unknown" } }) => String(domain));
    return mean([...domains.values()].map(successRate));
  }),
  update_validation_gain: (rows) => ({
    prev: validationGains(rows, "prev"),
    base: validationGains(rows, "base"),
  }),
  validation_supported_update_rate(rows, { update_assessment: { min_improvement: threshold } }) {
    const supported = Object.values(validationGains(rows, "prev")).map((gain) =>
      Number(gain >= threshold),
    );
    return {
      value: supported.length > 0 ? mean(supported) : 0,
      num_updates: supported.length,
      threshold,
    };
  },
  final_gain: (rows) => gains(finalComparisons(rows)),
  forgetting_rate: (rows) => gains(finalComparisons(rows), (gain) => Math.max(0, -gain)),
  tokens: (rows) => splitCosts(rows, tokenStats),
  token_usage: (rows) => splitCosts(rows, tokenStats),
  tool_calls: costField("tool_calls"),
  wall_time: costField("wall_time"),
  cost_usd: costField("cost_usd"),
} satisfies Record<string, Metric>;

export type MetricName = keyof typeof METRICS;

export function chooseMetrics({ primary, cost, registry }: Settings, file: string): MetricName[] {
  const custom = registry.find(({ type }) => type === "python");
  if (custom) {
    throw invalid(
      `metrics.registry in ${file} has the Python metric ${custom.import_path}, which slotpool ` +
        "cannot load. Leave it out, and compute it from the run's records/metric_inputs.jsonl.",
    );
  }
  const known = Object.keys(METRICS);
  const names = [...new Set([...(primary ?? []), ...(cost ?? [])])];
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw invalid(`metrics in ${file} has the unknown metric ${unknown}. Use ${known.join(", ")}.`);
  }
  return (names.length > 0 ? names : known) as MetricName[];
}

export function computeMetrics(
  names: readonly MetricName[],
  rows: readonly MetricRow[],
  settings: Settings,
): Record<string, unknown> {
  return Object.fromEntries(names.map((name) => [name, (METRICS[name] as Metric)(rows, settings)]));
}
