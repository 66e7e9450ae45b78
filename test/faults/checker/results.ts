// The rules about results.
import { isDeepStrictEqual } from "node:util";
import { isRetryable, type RecordedResult } from "@slotpool/protocol";
import type { Expectation } from "../history.ts";
import { type Facts, groupBy } from "./facts.ts";

const nameOf = (runId: string, { group, index }: { group: number; index: number }): string =>
  `${runId} ${group}-${index}`;

export interface Outcome {
  name: string;
  recorded: RecordedResult;
  expected: Expectation;
  maxAttempts: number;
}

/** Each followed result, beside what its task should give. */
export function outcomes(facts: Facts): Outcome[] {
  const runs = new Map(facts.all("run").map((run) => [run.runId, run]));
  return facts.all("followed").flatMap(({ runId, recorded }) => {
    const run = runs.get(runId);
    const expected = run?.groups[recorded.group];
    if (!run || !expected) return [];
    return { name: nameOf(runId, recorded), recorded, expected, maxAttempts: run.maxAttempts };
  });
}

export function hasKnownReward({ recorded: { result }, expected }: Outcome): boolean {
  return result.reward === expected.reward && (result.zeroReason !== null) === expected.wrecks;
}

/** Each rollout has one result, and the same one, as followed, as listed later and as stored. */
export function* oneResult(facts: Facts): Iterable<string> {
  const followed = groupBy(facts.all("followed"), ({ runId }) => runId);
  const kept = new Map(facts.all("kept").map((entry) => [entry.runId, entry]));
  for (const { runId, groups } of facts.all("run")) {
    const final = kept.get(runId);
    const views = Object.entries({
      followed: followed.get(runId)?.map(({ recorded }) => recorded) ?? [],
      ...(final && { listed: final.listed, stored: final.stored }),
    });
    const accepted = groups.flatMap(({ rollouts }, group) =>
      Array.from({ length: rollouts }, (_, index) => nameOf(runId, { group, index })),
    );
    const first = new Map<string, RecordedResult>();
    for (const [view, results] of views) {
      const byName = groupBy(results, (recorded) => nameOf(runId, recorded));
      for (const name of accepted) {
        if (final && !byName.has(name)) yield `${name} has no result as ${view}.`;
      }
      for (const [name, [recorded, ...more]] of byName) {
        if (!accepted.includes(name)) yield `${name} was ${view}, but never submitted.`;
        if (more.length > 0) yield `${name} has ${more.length + 1} results as ${view}.`;
        if (recorded && !first.has(name)) first.set(name, recorded);
        if (!isDeepStrictEqual(recorded, first.get(name))) yield `${name} differs as ${view}.`;
      }
    }
  }
}

export function* tooManyAttempts(facts: Facts): Iterable<string> {
  for (const { name, recorded, maxAttempts } of outcomes(facts)) {
    const attempts = recorded.earlierFailures.length + 1;
    if (attempts > maxAttempts) yield `${name} took ${attempts} attempts, of ${maxAttempts}.`;
  }
}

export function* wrongReward(facts: Facts): Iterable<string> {
  for (const outcome of outcomes(facts)) {
    const { reward, zeroReason } = outcome.recorded.result;
    if (reward === null || hasKnownReward(outcome)) continue;
    const how = zeroReason === null ? "from its verifier" : `because: ${zeroReason}`;
    yield `${outcome.name} should get ${outcome.expected.reward}, and got ${reward} ${how}`;
  }
}

/** The tasks and the model are sound, so a null reward is the pool's failure, on every attempt. */
export function* wrongNull(facts: Facts): Iterable<string> {
  for (const { name, recorded, maxAttempts } of outcomes(facts)) {
    const { reward, failure } = recorded.result;
    if (reward !== null) continue;
    if (failure === null) yield `${name} has neither a reward nor a cause.`;
    else if (!isRetryable(failure.cause) || recorded.earlierFailures.length + 1 < maxAttempts) {
      yield `${name} was given up before its last attempt, as ${failure.cause}: ${failure.message}`;
    }
  }
}

/** No task comes near a limit, unless it is charged for waiting. */
export function* spentLimit(facts: Facts): Iterable<string> {
  for (const { name, recorded } of outcomes(facts)) {
    for (const limit of recorded.result.limitsHit) yield `${name} ran into the limit ${limit}.`;
  }
}
