// Ways to time work.
import { setTimeout as sleep } from "node:timers/promises";

export async function timedMs(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return performance.now() - startMs;
}

/**
 * Gives each contender one turn in every round, and returns what its turns returned. Each round
 * starts with the next contender, so that a drift in the machine's speed favours none. A
 * contender given as false takes no turn.
 */
export async function interleave<Name extends string, T>(
  rounds: number,
  contenders: Record<Name, false | ((round: number) => Promise<T>)>,
): Promise<Record<Name, T[]>> {
  const names = Object.keys(contenders) as Name[];
  const results = Object.fromEntries(names.map((name) => [name, [] as T[]])) as Record<Name, T[]>;
  for (let round = 0; round < rounds; round++) {
    const first = round % names.length;
    for (const name of [...names.slice(first), ...names.slice(0, first)]) {
      const turn = contenders[name];
      if (turn) results[name].push(await turn(round));
    }
  }
  return results;
}

/** Does `count` jobs, `atOnce` at a time. After a failure, it lets those in hand end, and throws. */
export async function repeat<T>(
  count: number,
  atOnce: number,
  job: (index: number) => Promise<T>,
): Promise<T[]> {
  const results: T[] = [];
  const errors: unknown[] = [];
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < count && errors.length === 0) {
      const index = next++;
      results[index] = await job(index);
    }
  };
  const workers = Array.from({ length: Math.min(count, atOnce) }, work);
  await Promise.all(workers.map((worker) => worker.catch((error) => errors.push(error))));
  if (errors.length > 0) throw errors[0];
  return results;
}

/** Runs each job over and over, side by side, for `durationMs`. Returns the jobs done a second. */
export async function ratePerSecond(
  durationMs: number,
  jobs: readonly (() => Promise<unknown>)[],
): Promise<number> {
  const startMs = performance.now();
  let done = 0;
  await Promise.all(
    jobs.map(async (job) => {
      for (; performance.now() - startMs < durationMs; done++) await job();
    }),
  );
  return (done * 1000) / (performance.now() - startMs);
}

/** Polls until `condition` gives something truthy. `what` completes "waiting for". */
export async function until<T>(
  what: string,
  condition: () => T | Promise<T>,
  { timeoutMs = 120_000, intervalMs = 50 } = {},
): Promise<NonNullable<T>> {
  const deadlineMs = performance.now() + timeoutMs;
  while (performance.now() < deadlineMs) {
    const value = await condition();
    if (value) return value;
    await sleep(intervalMs);
  }
  throw new Error(`Gave up waiting for ${what} after ${timeoutMs / 1000} s.`);
}
