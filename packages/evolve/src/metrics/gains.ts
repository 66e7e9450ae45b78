// reports/gains.json: each gain with a paired 95% interval.
import type { MetricRow } from "../run/records.ts";
import { type Comparison, finalComparisons, pointComparisons } from "./comparisons.ts";
import { gainOf, groupBy, mean, pairsOf, type Scored } from "./scores.ts";

const Z_95 = 1.959964;

export interface PairedGain {
  gain: number;
  low: number;
  high: number;
  /** Mean scores over the paired tries. */
  before: number;
  after: number;
  /** Tasks with a score on both sides, and how many of them went up and down. */
  tasks: number;
  improved: number;
  worsened: number;
  /** Tries left out, since they lack a score on one side or both. */
  unpaired: number;
}

export interface Gains {
  final: Record<string, PairedGain>;
  update_validation: Record<"prev" | "base", Record<string, PairedGain>>;
  replay: Record<"prev" | "base", Record<string, PairedGain>>;
}

/**
 * The tries of one task resemble each other, so the unit is a task's mean difference. One task
 * that gained the whole scale and one that lost it are added, which keeps a few like results from
 * looking certain. For scores of 0 and 1 this is Bonett and Price's interval.
 */
export function pairedGain(
  after: readonly Scored[],
  before: readonly Scored[],
): PairedGain | undefined {
  const pairs = pairsOf(after, before);
  if (pairs.length === 0) return undefined;
  const byTask = [...groupBy(pairs, ({ task }) => task).values()];
  const differences = byTask.map((tries) => mean(tries.map((it) => it.after - it.before)));
  const scale = differences.reduce((most, it) => Math.max(most, Math.abs(it)), 1);
  const padded = [...differences, scale, -scale];
  const centre = mean(padded);
  const half = Z_95 * Math.sqrt(mean(padded.map((it) => (it - centre) ** 2)) / padded.length);
  const gain = gainOf(after, before) ?? 0;
  return {
    gain,
    low: Math.min(gain, Math.max(-scale, centre - half)),
    high: Math.max(gain, Math.min(scale, centre + half)),
    before: mean(pairs.map((pair) => pair.before)),
    after: mean(pairs.map((pair) => pair.after)),
    tasks: differences.length,
    improved: differences.filter((it) => it > 0).length,
    worsened: differences.filter((it) => it < 0).length,
    unpaired: after.length - pairs.length,
  };
}

export function gainsOf(rows: readonly MetricRow[]): Gains {
  const measure = (comparisons: Comparison[]): Record<string, PairedGain> =>
    Object.fromEntries(
      comparisons.flatMap(({ name, after, before }) => {
        const gain = pairedGain(after, before);
        return gain ? [[name, gain]] : [];
      }),
    );
  const overTime = (view: string): Gains["replay"] => ({
    prev: measure(pointComparisons(rows, view, "prev")),
    base: measure(pointComparisons(rows, view, "base")),
  });
  return {
    final: measure(finalComparisons(rows)),
    update_validation: overTime("update_validation"),
    replay: overTime("replay"),
  };
}
