// BuildKit's cache records carry no label and name no build. One is ours if it was created while
// a step of ours ran, and describes what that step does. Where that leaves a doubt, it is not.
import type { CacheRecord } from "../engine/images/build-cache.ts";
import type { BuildStep } from "../engine/images/build-log.ts";
import type { Step } from "./usage.ts";

const MAX_SUBJECT_CHARACTERS = 300;
/** The start of a record's command, which is compared. A step's name has its variables filled in. */
const COMPARED_CHARACTERS = 100;
const BUCKET_MS = 60_000;

/** The first pattern that fits a step's name gives its kind, and its subject if it has one. */
const STEP_NAMES: [Step["kind"], RegExp][] = [
  ["context", /^\[internal\] load remote build context/],
  ["run", /^\[[^\]]*\] RUN (?:--\S+\s+)*(.*)/s],
  ["base", /^(?:\[[^\]]*\] FROM |FROM |docker-image:\/\/)([^\s@]+)/],
  ["download", /^(?:\[[^\]]*\] ADD )?(https?:\/\/\S+)$/],
  ["files", /^(?:\[[^\]]*\] (?:COPY|ADD|WORKDIR) |copy \/context )/],
];

/** And the same for a record's description. Newer engines describe files by their step's name. */
const DESCRIPTIONS: [Step["kind"], RegExp][] = [
  ["context", /^http url http:\/\/build-context-/],
  ["run", /mount .*? from exec (?:.*? -c )?(.*)/s],
  ["base", /^pulled from ([^\s@]+)/],
  ["download", /^http url (\S+)/],
  ["files", /^(?:fileop target|\[[^\]]*\] (?:COPY|ADD|WORKDIR) |copy \/context )/],
];

/** What to remember of a build's steps. `beganAtMs` is the build's start, by the engine's clock. */
export function stepsOf(steps: BuildStep[], beganAtMs: number): Step[] {
  return steps.flatMap(({ name, fromMs, toMs }) => {
    const found = classify(name, STEP_NAMES);
    if (!found) return [];
    const { kind, subject } = found;
    // A download runs twice, and a busy engine reports only the second run, which makes nothing.
    const isFetch = kind === "context" || kind === "download";
    const span = { fromMs: isFetch ? Math.min(beganAtMs, fromMs) : fromMs, toMs };
    return [{ ...span, kind, subject: subject?.slice(0, MAX_SUBJECT_CHARACTERS) }];
  });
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
  const matches = records.map((record) => {
    const nearby = buckets.get(bucketOf(record.createdAtMs)) ?? [];
    return { id: record.id, makers: nearby.filter((step) => fits(record, step)) };
  });
  const [ownIds, spent] = [new Set<string>(), new Set(steps)];
  for (const { ids, makers } of groupsOf(matches)) {
    for (const step of makers) spent.delete(step);
    // A step with no subject makes one record, so any more are from a build at the same moment.
    // That may be one of ours, whose steps are not known until it ends.
    const isCrowded = ids.length > makers.length && makers[0]?.subject === undefined;
    if (!isCrowded) for (const id of ids) ownIds.add(id);
  }
  return { ownIds, spent };
}

interface Group {
  ids: string[];
  makers: Step[];
}

/** Joins the records that have a possible maker in common. */
function groupsOf(matches: { id: string; makers: Step[] }[]): Set<Group> {
  const groups = new Map<Step, Group>();
  for (const { id, makers } of matches) {
    const parts = [
      ...new Set(makers.map((step) => groups.get(step) ?? { ids: [], makers: [step] })),
    ];
    const joined = {
      ids: [id, ...parts.flatMap((part) => part.ids)],
      makers: parts.flatMap((part) => part.makers),
    };
    for (const step of joined.makers) groups.set(step, joined);
  }
  return new Set(groups.values());
}

function fits({ createdAtMs, description }: CacheRecord, step: Step): boolean {
  if (createdAtMs < step.fromMs || createdAtMs > step.toMs) return false;
  const found = classify(description, DESCRIPTIONS);
  if (found?.kind !== step.kind) return false;
  const [said = "", subject = ""] = [found.subject, step.subject];
  if (step.kind !== "run") return said.slice(0, MAX_SUBJECT_CHARACTERS) === subject;
  // A step's name shows only the first line of a here-document.
  const literal = (subject.startsWith("<<") ? "" : said).replace(/\$\{[^}]*\}|\$\w+/g, " ");
  const words = literal.slice(0, COMPARED_CHARACTERS).match(/[A-Za-z0-9]+/g) ?? [];
  return words.every((word) => subject.includes(word));
}

function classify(
  text: string,
  patterns: [Step["kind"], RegExp][],
): Pick<Step, "kind" | "subject"> | undefined {
  for (const [kind, pattern] of patterns) {
    const match = pattern.exec(text);
    if (match) return { kind, subject: match[1] };
  }
  return undefined;
}
