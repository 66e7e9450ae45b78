import { passRate, type TaskRow, totalOf } from "./summary.ts";

export interface Comparison {
  /** The tasks that both runs graded, the largest change first. */
  pairs: { taskName: string; before: number; after: number }[];
  unpaired: number;
  /** The mean change in a task's pass rate. */
  change?: number;
  /** Its 95% interval. */
  interval?: [low: number, high: number];
}

/** Student's t at 97.5%, for 1 to 10 degrees of freedom. The series for more is within 0.01. */
const T = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];
const tOf = (freedom: number): number =>
  T[freedom - 1] ?? 1.96 + 2.372 / freedom + 2.823 / freedom ** 2;

function ratesOf(rows: readonly TaskRow[]): Map<string, number | undefined> {
  const byName = new Map<string, TaskRow[]>();
  for (const row of rows) byName.set(row.taskName, [...(byName.get(row.taskName) ?? []), row]);
  return new Map([...byName].map(([name, groups]) => [name, passRate(totalOf(groups))]));
}

/** Pairs by task, since rollouts of one task resemble each other. */
export function compare(first: readonly TaskRow[], second: readonly TaskRow[]): Comparison {
  const [befores, afters] = [ratesOf(first), ratesOf(second)];
  const pairs = [...befores].flatMap(([taskName, before]) => {
    const after = afters.get(taskName);
    return before === undefined || after === undefined ? [] : [{ taskName, before, after }];
  });
  pairs.sort((a, b) => Math.abs(b.after - b.before) - Math.abs(a.after - a.before));
  const unpaired = new Set([...befores.keys(), ...afters.keys()]).size - pairs.length;
  const changes = pairs.map(({ before, after }) => after - before);
  const tasks = changes.length;
  if (tasks === 0) return { pairs, unpaired };
  const change = changes.reduce((a, b) => a + b, 0) / tasks;
  const squares = changes.reduce((total, each) => total + (each - change) ** 2, 0);
  // With no spread to measure, an interval of no width would claim too much.
  if (squares < 1e-12) return { pairs, unpaired, change };
  const half = tOf(tasks - 1) * Math.sqrt(squares / (tasks - 1) / tasks);
  return {
    pairs,
    unpaired,
    change,
    interval: [Math.max(change - half, -1), Math.min(change + half, 1)],
  };
}
