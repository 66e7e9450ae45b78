// What a history measures, as opposed to what it must never show.
import type { Entry } from "../history.ts";
import { Facts, type Fault } from "./facts.ts";
import { hasKnownReward, outcomes } from "./results.ts";

const RUNNER_LIMIT_MS = 45_000;
const NODE_LIMIT_MS = 10_000;

export interface Figures {
  rollouts: number;
  knownRewards: number;
  nullRewards: number;
  retried: number;
  faults: number;
  grants: number;
  staleRequests: number;
  /** From a runner's death until each of its rollouts has a sandbox again. */
  runnerReactionsMs: number[];
  /** From a node's death or silence until the last grant on it. */
  nodeReactionsMs: number[];
}

export function figuresOf(history: readonly Entry[]): Figures {
  const facts = new Facts(history);
  const all = outcomes(facts);
  return {
    rollouts: all.length,
    knownRewards: all.filter(hasKnownReward).length,
    nullRewards: all.filter(({ recorded }) => recorded.result.reward === null).length,
    retried: [...facts.attempts().values()].filter((attempts) => attempts.length > 1).length,
    faults: facts.faults.length,
    grants: [...facts.leases.values()].filter(({ seats }) => seats.length > 0).length,
    staleRequests: facts.all("touch").length,
    runnerReactionsMs: facts.faults.flatMap((fault) => runnerReactions(facts, fault)),
    nodeReactionsMs: facts.faults.flatMap((fault) => nodeReaction(facts, fault)),
  };
}

/** While no scheduler works the pool's clock stands still, so such spans measure nothing. */
function isUndisturbed(facts: Facts, fromMs: number, toMs: number): boolean {
  return !facts
    .faultsDuring(fromMs, toMs)
    .some(({ scope }) => ["schedulers", "redis", "store"].includes(scope));
}

function runnerReactions(facts: Facts, { name, runnerId, atMs }: Fault): number[] {
  if (name !== "kill-runner") return [];
  return [...facts.attempts().values()].flatMap((attempts) => {
    const index = attempts.findLastIndex(({ grantedAtMs }) => grantedAtMs <= atMs);
    if (attempts[index]?.runnerId !== runnerId) return [];
    const [next] = attempts.slice(index + 1).flatMap(({ containers }) => containers);
    return next && isUndisturbed(facts, atMs, next.startMs) ? next.startMs - atMs : [];
  });
}

function nodeReaction(facts: Facts, { scope, nodeId, atMs, healedMs }: Fault): number[] {
  const outlastsLimit = healedMs - atMs > NODE_LIMIT_MS;
  if (scope !== "node" || !outlastsLimit || !isUndisturbed(facts, atMs, healedMs)) return [];
  const delaysMs = [...facts.leases.values()]
    .filter(({ seats }) => seats.some((seat) => seat.nodeId === nodeId))
    .filter(({ grantedAtMs }) => grantedAtMs < healedMs)
    .map(({ grantedAtMs }) => grantedAtMs - atMs);
  return [Math.max(0, ...delaysMs)];
}

export function describeFigures(figures: Figures): string {
  const { rollouts, knownRewards, nullRewards, retried, faults, grants, staleRequests } = figures;
  const percent = ((100 * knownRewards) / Math.max(rollouts, 1)).toFixed(2);
  const slowest = (samplesMs: number[], limitMs: number): string =>
    samplesMs.length === 0
      ? "not measured"
      : `${(Math.max(...samplesMs) / 1000).toFixed(1)} s at most, in ${samplesMs.length} cases ` +
        `(the aim is ${limitMs / 1000} s)`;
  return [
    `Rollouts: ${rollouts}, of which ${retried} were retried`,
    `Known rewards: ${knownRewards} (${percent}%); null rewards: ${nullRewards}`,
    `Faults: ${faults}; grants: ${grants}; requests by stale holders: ${staleRequests}`,
    `A killed runner's rollouts ran again after: ${slowest(figures.runnerReactionsMs, RUNNER_LIMIT_MS)}`,
    `A dead node was still given work for: ${slowest(figures.nodeReactionsMs, NODE_LIMIT_MS)}`,
  ].join("\n");
}
