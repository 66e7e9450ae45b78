// A row with no score failed for a reason that is not the agent's, and counts in no figure.

export interface Scored {
  task_id: string | null;
  score: number | null;
}

export const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);
export const mean = (values: readonly number[]): number => sum(values) / values.length;

export function groupBy<T, Key>(items: readonly T[], keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item)) ?? [];
    group.push(item);
    groups.set(keyOf(item), group);
  }
  return groups;
}

export function mapGroups<T, Value>(
  groups: Map<string, T[]>,
  of: (group: T[]) => Value,
): Record<string, Value> {
  return Object.fromEntries([...groups].map(([key, group]) => [key, of(group)]));
}

export const scoresOf = (rows: readonly Scored[]): number[] =>
  rows.flatMap(({ score }) => score ?? []);

/** Null when there are rows but none has a score. As in SEAGym, a view of no tasks scores 0. */
export function meanScore(rows: readonly Scored[]): number | null {
  if (rows.length === 0) return 0;
  const scores = scoresOf(rows);
  return scores.length > 0 ? mean(scores) : null;
}

/** The scores of two runs of one view, without each try that lacks a score in either. */
export function pairsOf(
  after: readonly Scored[],
  before: readonly Scored[],
): { task: string | null; after: number; before: number }[] {
  const earlier = groupBy(before, ({ task_id }) => task_id);
  return after.flatMap(({ task_id: task, score }) => {
    const other = earlier.get(task)?.shift()?.score ?? null;
    return score === null || other === null ? [] : { task, after: score, before: other };
  });
}

/** Null when no try has a score on both sides. */
export function gainOf(after: readonly Scored[], before: readonly Scored[]): number | null {
  if (after.length === 0) return 0;
  const pairs = pairsOf(after, before);
  if (pairs.length === 0) return null;
  return mean(pairs.map((pair) => pair.after)) - mean(pairs.map((pair) => pair.before));
}
