// BuildKit's cache records carry no label and name no build. One is ours if it was created while
// a step of ours ran and, where it describes a command, that is the step's command.
import type { CacheRecord } from "../engine/images/build-cache.ts";
import type { BuildStep } from "../engine/images/build-log.ts";
import type { Step } from "./usage.ts";

const MAX_COMMAND_CHARACTERS = 300;
/** The start of a record's command, which is compared. A step's name has its variables filled in. */
const COMPARED_CHARACTERS = 100;
const BUCKET_MS = 60_000;

export function stepOf({ name, fromMs, toMs }: BuildStep): Step {
  const command = /^\[[^\]]*\] RUN (?:--\S+\s+)*(.*)/s.exec(name)?.[1];
  return { fromMs, toMs, command: command?.slice(0, MAX_COMMAND_CHARACTERS) };
}

/** The records that the steps made, and the steps of which nothing is left. */
export function findOwnCache(
  records: readonly CacheRecord[],
  steps: readonly Step[],
): { ownIds: Set<string>; spent: Set<Step> } {
  const buckets = new Map<number, Step[]>();
  const bucketOf = (timeMs: number): number => Math.floor(timeMs / BUCKET_MS);
  for (const step of steps) {
    for (let bucket = bucketOf(step.fromMs); bucket <= bucketOf(step.toMs); bucket++) {
      if (!buckets.get(bucket)?.push(step)) buckets.set(bucket, [step]);
    }
  }
  const [ownIds, spent] = [new Set<string>(), new Set(steps)];
  for (const record of records) {
    for (const step of buckets.get(bucketOf(record.createdAtMs)) ?? []) {
      if (!madeBy(record, step)) continue;
      ownIds.add(record.id);
      spent.delete(step);
    }
  }
  return { ownIds, spent };
}

function madeBy({ createdAtMs, description }: CacheRecord, step: Step): boolean {
  if (createdAtMs < step.fromMs || createdAtMs > step.toMs) return false;
  const ran = /from exec (?:.*? -c )?(.*)/s.exec(description)?.[1];
  const { command } = step;
  if (ran === undefined || command === undefined) return ran === command;
  // A step's name shows only the first line of a here-document.
  const literal = (command.startsWith("<<") ? "" : ran).replace(/\$\{[^}]*\}|\$\w+/g, " ");
  const words = literal.slice(0, COMPARED_CHARACTERS).match(/[A-Za-z0-9]+/g) ?? [];
  return words.every((word) => command.includes(word));
}
