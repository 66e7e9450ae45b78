import type { Experiment } from "../experiment/experiment.ts";
import { invalid } from "../experiment/input.ts";
import { shuffled } from "../python/random.ts";
import { byCodePoint, type PyScalar, sha256, tupleRepr } from "../python/values.ts";
import { sample, seedFor, valueAt } from "./sampling.ts";

/** Task ids by stratum, in the strata's order. A stratum goes by Python's text for its tuple. */
type Strata = Map<string, string[]>;

/** The batches of all epochs, in order. */
export function trainBatches(experiment: Experiment): string[][] {
  const { schedule, dataloader } = experiment.config;
  const order = (ids: string[], namespace: string): string[] =>
    dataloader.shuffle_train ? shuffled(ids, seedFor(experiment.config, namespace)) : [...ids];
  const isStratified = dataloader.batching_strategy === "stratified";
  const ids = isStratified
    ? stratifiedSample(experiment)
    : sample(
        experiment.split.splits.train,
        schedule.train_size,
        seedFor(experiment.config, "train"),
      );
  const strata: Strata = isStratified ? strataOf(ids, experiment) : new Map([["", ids]]);

  return Array.from({ length: schedule.num_epochs }, (_, epoch) => {
    const namespace = (name: string): string => `train_shuffle:${epoch}${name && `:${name}`}`;
    const queues: Strata = new Map(
      [...strata].map(([name, all]) => [name, order(all, namespace(name))]),
    );
    return deal(queues, schedule.batch_size);
  })
    .flat()
    .filter((batch) => !dataloader.drop_last || batch.length === schedule.batch_size);
}

/** Empties the queues into batches that each keep the proportions of what is left. */
function deal(queues: Strata, batchSize: number): string[][] {
  const batches: string[][] = [];
  for (let left = sizeOf(queues); left > 0; left -= batchSize) {
    const seats = shareSeats(queues, Math.min(batchSize, left));
    batches.push([...queues].flatMap(([name, queue]) => queue.splice(0, seats.get(name) ?? 0)));
  }
  return batches;
}

function stratifiedSample(experiment: Experiment): string[] {
  const { train } = experiment.split.splits;
  const size = experiment.config.schedule.train_size ?? train.length;
  if (size >= train.length) return train;
  const strata = strataOf(train, experiment);
  const seats = shareSeats(strata, size);
  const seed = seedFor(experiment.config, "train");
  const chosen = new Set(
    [...strata].flatMap(([name, ids]) => {
      const ownSeed = BigInt(`0x${sha256(`${seed}:${name}`).slice(0, 8)}`);
      return shuffled(ids, ownSeed).slice(0, seats.get(name));
    }),
  );
  return train.filter((id) => chosen.has(id));
}

const sizeOf = (strata: Strata): number =>
  [...strata.values()].reduce((size, ids) => size + ids.length, 0);

/** By largest remainder. Of two equal remainders, the later stratum's wins. */
function shareSeats(strata: Strata, seats: number): Map<string, number> {
  const total = sizeOf(strata);
  const shares = [...strata].map(([name, ids]) => ({ name, due: (ids.length * seats) / total }));
  const spare = shares.reduce((left, { due }) => left - Math.trunc(due), seats);
  shares.sort((a, b) => (b.due % 1) - (a.due % 1) || byCodePoint(b.name, a.name));
  return new Map(shares.map(({ name, due }, i) => [name, Math.trunc(due) + Number(i < spare)]));
}

function strataOf(ids: readonly string[], { config, index }: Experiment): Strata {
  const paths = config.dataloader.stratify_by ?? [];
  const attributeOf = (id: string, path: string): PyScalar => {
    const { attributes } = index.asPython(id);
    const value = valueAt({ attributes, source: index.get(id).source }, path.split("."));
    if (typeof value !== "object" || value === null) return value as PyScalar;
    throw invalid(
      `dataloader.stratify_by has ${path}, which is a list or an object in the task ${id}. ` +
        "Stratify by single values.",
    );
  };
  const strata: Strata = new Map();
  for (const id of ids) {
    const name = tupleRepr(paths.length > 0 ? paths.map((path) => attributeOf(id, path)) : ["all"]);
    const members = strata.get(name) ?? [];
    members.push(id);
    strata.set(name, members);
  }
  return new Map([...strata].sort(([a], [b]) => byCodePoint(a, b)));
}

export function strataWarnings({ config, index, split }: Experiment): string[] {
  const { stratify_by: paths, batching_strategy: strategy } = config.dataloader;
  if (!paths?.length) return [];
  if (strategy !== "stratified")
    return ["dataloader.stratify_by has no effect unless batching_strategy is stratified."];
  const has = (id: string, path: string): boolean => {
    const { attributes, source } = index.get(id);
    return valueAt({ attributes, source }, path.split(".")) != null;
  };
  return paths
    .filter((path) => !split.splits.train.some((id) => has(id, path)))
    .map(
      (path) =>
        `dataloader.stratify_by has ${path}, which no training task has. Give a path such as attributes.domain.`,
    );
}
