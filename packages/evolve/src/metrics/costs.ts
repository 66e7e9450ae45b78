import type { Cost } from "../run/environment.ts";
import type { MetricRow } from "../run/records.ts";
import { groupBy, mapGroups, mean, sum } from "./scores.ts";

type Stats = Record<string, number | null>;

export function splitCosts(rows: readonly MetricRow[], stats: (costs: Cost[]) => Stats): object {
  const of = (some: readonly MetricRow[]): Stats => stats(some.map(({ cost }) => cost));
  return {
    rollout: of(rows.filter(({ mode }) => mode !== "update")),
    update: of(rows.filter(({ mode }) => mode === "update")),
    overall: of(rows),
    by_view: mapGroups(
      groupBy(rows, (row) => row.view_name),
      of,
    ),
  };
}

const PARTS = ["input_tokens", "cache_tokens", "output_tokens"];

const partOf = (cost: Cost, name: string): number => cost[name] ?? cost[`n_${name}`] ?? 0;

/** The stated total, or else the sum of the parts. */
export function tokensOf(cost: Cost): number | undefined {
  const stated = cost.tokens ?? cost.total_tokens ?? cost.n_total_tokens;
  return stated ?? (sum(PARTS.map((name) => partOf(cost, name))) || undefined);
}

export function tokenStats(costs: readonly Cost[]): Stats {
  const counted = costs.filter((cost) => tokensOf(cost) !== undefined);
  const total = (name: string): number => sum(counted.map((cost) => partOf(cost, name)));
  const tokens = sum(counted.map((cost) => tokensOf(cost) ?? 0));
  return {
    num_records: costs.length,
    num_records_with_tokens: counted.length,
    total_tokens: tokens,
    ...Object.fromEntries([...PARTS, "cost_usd"].map((name) => [name, total(name)])),
    mean_tokens: counted.length > 0 ? tokens / counted.length : null,
    mean_cost_usd: counted.length > 0 ? total("cost_usd") / counted.length : null,
  };
}

export function fieldStats(costs: readonly Cost[], field: string): Stats {
  const values = costs.flatMap((cost) => cost[field] ?? []);
  return {
    num_records: costs.length,
    num_records_with_value: values.length,
    total: sum(values),
    mean: values.length > 0 ? mean(values) : null,
  };
}
