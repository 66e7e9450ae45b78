// The pairs of runs of one view that a gain is measured between.
import type { MetricRow } from "../run/records.ts";
import { groupBy } from "./scores.ts";

export interface Comparison {
  /** An evaluation point, or a final view. */
  name: string;
  after: MetricRow[];
  before: MetricRow[];
}

/** Each point of a view after its first, against the one before it or against the first. */
export function pointComparisons(
  rows: readonly MetricRow[],
  view: string,
  against: "prev" | "base",
): Comparison[] {
  const inView = rows.filter(({ view_name }) => view_name === view);
  const points = [...groupBy(inView, (row) => String(row.evaluation_point_id))];
  return points.slice(1).map(([name, after], i) => {
    return { name, after, before: points[against === "prev" ? i : 0]?.[1] ?? [] };
  });
}

export function finalComparisons(rows: readonly MetricRow[]): Comparison[] {
  const inRole = (role: string): Map<string, MetricRow[]> =>
    groupBy(
      rows.filter((row) => row.baseline_role === role),
      (row) => row.view_name,
    );
  const initial = inRole("A_0");
  return [...inRole("A_T")].map(([name, after]) => ({
    name,
    after,
    before: initial.get(name) ?? [],
  }));
}
