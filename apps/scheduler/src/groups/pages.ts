import { buffer } from "node:stream/consumers";
import {
  type Digest,
  type FinishedGroup,
  type GroupRollout,
  type GroupsPage,
  hasCause,
  type RecordedResult,
  SlotpoolError,
} from "@slotpool/protocol";
import pLimit from "p-limit";
import type { Core, Poll } from "../core.ts";
import { followRun, statusOf } from "../runs/runs.ts";
import type { Scope } from "../scope.ts";
import { checkStoreWorks } from "../store-id.ts";
import { isStale } from "./judge.ts";
import type { Ledger } from "./ledger.ts";

/** A page takes no further group once it is this long. */
const PAGE_BYTES = 16 * 1024 * 1024;
const RESULTS_AT_ONCE = 32;
const SAMPLES_AT_ONCE = 8;

export interface PageRequest {
  runId: string;
  tenant: Scope;
  cursor: number;
  limit: number;
  samples: boolean;
  /** Lets the caller have a rollout's files. */
  share(files: Digest): Promise<void>;
}

type Pieces = AsyncIterable<string | Buffer>;

/**
 * Waits for a group after the cursor, and gives the JSON of a `GroupsPage`. Samples are large, so
 * they go from the store to the reply as they are, a few at a time.
 */
export async function groupsPage(core: Core, request: PageRequest, poll: Poll): Promise<Pieces> {
  const { runId, tenant, cursor } = request;
  const untilMs = performance.now() + poll.waitMs;
  using changes = core.events.watch(`run ${runId}`);
  for (;;) {
    const run = await followRun(core, runId, tenant);
    const ledger = await core.ledgers.of({ runId, createdAtMs: run.createdAtMs });
    const { decisions, policies } = ledger;
    const isReady = (): boolean => decisions.delivered.length > cursor || Boolean(decisions.end);
    // What is decided can be read while the store takes no writes.
    await Promise.all([decisions.log.catchUp(), policies.catchUp()]);
    if (cursor > decisions.delivered.length) {
      throw new SlotpoolError(
        "invalid_request",
        `Run ${runId} has delivered ${decisions.delivered.length} groups, so ${cursor} is not a ` +
          "cursor of its own. Give 0, or the cursor of its last group that you used.",
      );
    }
    while (!isReady() && (await ledger.advance())) poll.signal.throwIfAborted();
    // The scheduler that decided may have died before it cancelled anything.
    if (isReady()) core.ledgers.noteChange(runId, ledger.manifest);
    const leftMs = poll.hurry?.aborted ? 0 : untilMs - performance.now();
    if (isReady() || leftMs <= 0) return pageOf(core, ledger, request, statusOf(core, run));
    // Reading again shows that the run is still followed.
    const waitMs = Math.min(leftMs, (run.abandonAfterMs ?? Number.POSITIVE_INFINITY) / 4);
    await changes.next(waitMs, poll.signal, poll.hurry);
  }
}

async function* pageOf(
  core: Core,
  ledger: Ledger,
  request: PageRequest,
  status: GroupsPage["status"],
): Pieces {
  const { delivered } = ledger.decisions;
  let [cursor, bytes] = [request.cursor, 0];
  let opening = '{"groups":[';
  while (
    cursor < Math.min(delivered.length, request.cursor + request.limit) &&
    bytes < PAGE_BYTES
  ) {
    for await (const piece of groupAt(core, ledger, request, cursor++, opening || ",")) {
      bytes += piece.length;
      yield piece;
    }
    opening = "";
  }
  const { end, counts } = ledger.decisions;
  const isLast = end !== undefined && cursor === delivered.length;
  const error = isLast && end.reason && end.reason.code !== "cancelled" ? end.reason : null;
  const rest: Omit<GroupsPage, "groups"> = { cursor, isLast, error, counts, status };
  yield `${opening}],${JSON.stringify(rest).slice(1)}`;
}

/** Says nothing before it has read the results, so that an outage is still told as an error. */
async function* groupAt(
  core: Core,
  { run, manifest, decisions, policies }: Ledger,
  { samples, share }: PageRequest,
  place: number,
  opening: string,
): Pieces {
  const verdict = decisions.delivered[place];
  if (!verdict) throw new Error(`The stream has no place ${place}.`);
  const { group, indexes, cancelled } = verdict;
  const { from } = manifest.layout.rangeOf(group);
  const read = async (index: number): Promise<RecordedResult> => {
    const recorded = await core.results.read(run, from + index);
    if (recorded.files) await share(recorded.files);
    return recorded;
  };
  const limit = pLimit(RESULTS_AT_ONCE);
  const all = await Promise.all(indexes.map((index) => limit(read, index)));
  const fresh = all.filter((each) => !isStale(each, policies.current?.dropBefore ?? 0));
  const head: Omit<FinishedGroup, "rollouts"> = {
    group,
    taskName: manifest.layout.locate(from).task.name,
    cursor: place + 1,
    cancelled,
    stale: verdict.stale + all.length - fresh.length,
  };
  yield `${opening}${unclosed(head)},"rollouts":[`;
  for (let at = 0; at < fresh.length; at += SAMPLES_AT_ONCE) {
    const some = fresh.slice(at, at + SAMPLES_AT_ONCE);
    const texts = await Promise.all(some.map(({ sample }) => sampleOf(core, samples && sample)));
    for (const [offset, recorded] of some.entries()) {
      const { index, result, earlierFailures, files, policyVersion } = recorded;
      const rollout: Omit<GroupRollout, "sample"> = {
        index,
        result,
        earlierFailures,
        files,
        policyVersion,
      };
      yield `${at + offset > 0 ? "," : ""}${unclosed(rollout)},"sample":`;
      yield texts[offset] ?? "null";
      yield "}";
    }
  }
  yield "]}";
}

const unclosed = (fields: object): string => JSON.stringify(fields).slice(0, -1);

/** One sample that is gone from the store must not block the stream. */
async function sampleOf(
  { store }: Core,
  digest: Digest | undefined | false,
): Promise<Buffer | undefined> {
  try {
    return digest ? await buffer(await store.blobs.open(digest)) : undefined;
  } catch (error) {
    if (!hasCause(error, "not_found")) throw error;
    await checkStoreWorks(store.records);
    return undefined;
  }
}
