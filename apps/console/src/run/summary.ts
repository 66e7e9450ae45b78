// What a run's results add up to. A null reward is left out of every rate.
import type {
  Position,
  RecordedResult,
  RunManifest,
  RunningRollouts,
  Stage,
} from "@slotpool/protocol";

export interface Tally {
  graded: number;
  passed: number;
  rewardSum: number;
}

export interface TaskRow extends Tally {
  group: number;
  taskName: string;
  rollouts: number;
  results: Map<number, RecordedResult>;
}

export interface FailureGroup {
  cause: string;
  /** Rollouts that it left without a reward. */
  final: Position[];
  /** A rollout for each attempt that it ended, and that was followed by another. */
  retried: Position[];
  example: string;
}

export const STAGES: readonly Stage[] = ["setup", "agent", "verify", "reward", "close"];

export const passRate = ({ graded, passed }: Tally): number | undefined =>
  graded === 0 ? undefined : passed / graded;

export function totalOf(tallies: readonly Tally[]): Tally {
  const sum = (key: keyof Tally): number => tallies.reduce((total, each) => total + each[key], 0);
  return { graded: sum("graded"), passed: sum("passed"), rewardSum: sum("rewardSum") };
}

export function rowsOf(
  groups: RunManifest["groups"],
  results: readonly RecordedResult[],
): TaskRow[] {
  const rows = groups.map(
    (each, group): TaskRow => ({
      ...each,
      group,
      results: new Map(),
      graded: 0,
      passed: 0,
      rewardSum: 0,
    }),
  );
  for (const recorded of results) {
    const row = rows[recorded.group];
    row?.results.set(recorded.index, recorded);
    if (!row || recorded.result.reward === null) continue;
    row.graded++;
    row.passed += Number(recorded.result.passed === true);
    row.rewardSum += recorded.result.reward;
  }
  return rows;
}

/** The most harmful first. */
export function failuresOf(
  results: readonly RecordedResult[],
  pending: RunningRollouts["retried"] = [],
): FailureGroup[] {
  const groups = new Map<string, FailureGroup>();
  const groupOf = ({ cause, message }: { cause: string; message: string }): FailureGroup => {
    const group = groups.get(cause) ?? { cause, final: [], retried: [], example: message };
    groups.set(cause, group);
    return group;
  };
  for (const each of results)
    if (each.result.failure) groupOf(each.result.failure).final.push(each);
  for (const each of [...pending, ...results]) {
    for (const failure of each.earlierFailures) groupOf(failure).retried.push(each);
  }
  return [...groups.values()].sort(
    (a, b) => b.final.length - a.final.length || b.retried.length - a.retried.length,
  );
}

/** For each of `STAGES`, over the rollouts that began. */
export function meanStageSeconds(results: readonly RecordedResult[]): number[] | undefined {
  const begun = results.map(({ result }) => result.timings).filter(({ setup }) => setup);
  if (begun.length === 0) return undefined;
  return STAGES.map((stage) => {
    const spans = begun.map(
      (timings) => (timings[stage]?.endMs ?? 0) - (timings[stage]?.startMs ?? 0),
    );
    return spans.reduce((a, b) => a + b, 0) / 1000 / begun.length;
  });
}
