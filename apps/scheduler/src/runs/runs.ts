import {
  type AgentConfig,
  blobsOf,
  modelOf,
  type ResultsPage,
  type RunList,
  type RunManifest,
  type RunRequest,
  type RunStatus,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Blobs } from "@slotpool/store";
import pLimit from "p-limit";
import type { z } from "zod";
import { BOUNDS } from "../bounds.ts";
import type { Core, Poll } from "../core.ts";
import type { ArgsOf, ReplyOf, RunRecord } from "../redis/scripts.ts";
import type { Scope } from "../scope.ts";
import { batchesOf } from "./batches.ts";
import { type Group, Layout } from "./layout.ts";
import type { Manifest } from "./manifests.ts";
import { stopRun } from "./stopping.ts";

const MAX_ROLLOUTS = 1_000_000;
/** Well below the bound on lanes, so that one run cannot shut others out of the line. */
const MAX_BATCHES = 250;
const MAX_METADATA_BYTES = 8 * 1024 * 1024;
const BLOBS_AT_ONCE = 16;
const RESULTS_PER_PAGE = 100;

/** Once its `live` record is stored the run will run, even if this call then fails. */
export async function submitRun(
  core: Core,
  runId: string,
  { secrets, ...request }: z.output<typeof RunRequest>,
): Promise<RunStatus> {
  const layout = new Layout(request.groups);
  checkSize(layout, core.maxWaiting);
  checkMetadata(request.metadata);
  checkSteering(request);
  checkContext(request.config.agent);
  await touchBlobs(core.store.blobs, request.groups);
  await admit(core, runId, { request, layout });
  const manifest = await core.manifests.create(runId, request);
  if (!(await core.catalog.live(runId)) && !(await core.catalog.ended(runId))) {
    if (manifest.createdAtMs < Date.now() - core.retentionMs) {
      throw new SlotpoolError(
        "conflict",
        `An expired run ${runId} is being removed. Give this run an id of its own.`,
      );
    }
    await core.catalog.accept(runId, secrets);
  }
  if (!(await read(core, runId, null)).run) await core.loader.load(runId, manifest);
  await core.dispatcher.chore.wake();
  return runStatus(core, runId, request.tenant);
}

async function admit(
  core: Core,
  runId: string,
  run: Pick<Manifest, "request" | "layout">,
): Promise<void> {
  const { database, maxWaiting } = core;
  const demands = batchesOf(run).map(({ demand }) => demand);
  if (await database.run("admitRun", { runId, total: run.layout.total, demands, maxWaiting }))
    return;
  throw new SlotpoolError(
    "busy",
    `The line is full: it holds up to ${maxWaiting} leases and rollouts (--max-waiting), ` +
      `${BOUNDS.liveRuns} runs, and ${BOUNDS.lanes} different demands. Submit the run again later.`,
  );
}

export async function runStatus(
  core: Core,
  runId: string,
  tenant: Scope = null,
): Promise<RunStatus> {
  return statusOf(core, await followRun(core, runId, tenant));
}

/** Reads a run, which keeps it from being abandoned. */
export async function followRun(core: Core, runId: string, tenant: Scope): Promise<RunRecord> {
  return (await find(core, runId, tenant)).run;
}

export async function runManifest(
  core: Core,
  runId: string,
  tenant: Scope = null,
): Promise<RunManifest> {
  const { createdAtMs } = await runStatus(core, runId, tenant);
  const { metadata, config, groups } = (await core.manifests.get({ runId, createdAtMs })).request;
  const named = groups.map(({ task, rollouts }) => ({ taskName: task.name, rollouts }));
  return { metadata, config, groups: named };
}

export async function listRuns(
  core: Core,
  page: { offset: number; limit: number },
  tenant: Scope = null,
): Promise<RunList> {
  const { runs, total, epoch, hasHistory } = await core.database.run("listRuns", {
    ...page,
    tenant: tenant ?? undefined,
  });
  if (hasHistory) return { runs: runs.map((run) => statusOf(core, run)), total };
  await core.loader.loadHistory(epoch);
  return listRuns(core, page, tenant);
}

export async function cancelRun(
  core: Core,
  runId: string,
  tenant: Scope = null,
): Promise<RunStatus> {
  await find(core, runId, tenant);
  const run = await stopRun(core, runId);
  return run ? statusOf(core, run) : runStatus(core, runId, tenant);
}

/** The results from `cursor` on. With none yet, waits for one, unless none can come. */
export async function resultsPage(
  core: Core,
  runId: string,
  position: { cursor: number; epoch?: string; limit?: number },
  { waitMs, signal, hurry }: Poll,
  tenant: Scope = null,
): Promise<ResultsPage> {
  const untilMs = performance.now() + waitMs;
  using changes = core.events.watch(`run ${runId}`);
  for (;;) {
    const { run, rollouts, from, epoch } = await find(core, runId, tenant, {
      ...position,
      limit: position.limit ?? RESULTS_PER_PAGE,
    });
    const leftMs = hurry?.aborted ? 0 : untilMs - performance.now();
    if (rollouts.length > 0 || run.recorded === run.total || leftMs <= 0) {
      const { createdAtMs } = run;
      const limit = pLimit(RESULTS_PER_PAGE);
      const results = await Promise.all(
        rollouts.map((n) => limit(() => core.results.read({ runId, createdAtMs }, n))),
      );
      return { results, cursor: from + results.length, epoch, status: statusOf(core, run) };
    }
    // Reading again shows that the run is still followed.
    await changes.next(Math.min(leftMs, (run.abandonAfterMs ?? Infinity) / 4), signal, hurry);
  }
}

type Range = Omit<ArgsOf<"followRun">, "runId" | "tenant">;
type Page = ReplyOf<"followRun">;

function read(
  { database }: Core,
  runId: string,
  tenant: Scope,
  range: Range = { cursor: 0, limit: 0 },
): Promise<Page> {
  return database.run("followRun", { runId, ...range, tenant: tenant ?? undefined });
}

/** Only the store can say that a run does not exist. */
async function find(
  core: Core,
  runId: string,
  tenant: Scope,
  range?: Range,
): Promise<Page & { run: RunRecord }> {
  for (;;) {
    const page = await read(core, runId, tenant, range);
    if (page.run) return { ...page, run: page.run };
    if (page.isForeign || !(await core.loader.load(runId))) {
      throw new SlotpoolError("not_found", `There is no run ${runId}. GET /v1/runs lists them.`);
    }
  }
}

export function statusOf({ dispatcher }: Core, record: RunRecord): RunStatus {
  const { waitingDemand, abandonAfterMs: _abandon, endedAtMs: _ended, ...run } = record;
  const waits = run.state === "running" && waitingDemand !== undefined;
  return {
    ...run,
    waiting: run.total - run.recorded - run.running,
    waitReason: waits ? dispatcher.reasonFor(waitingDemand) : null,
  };
}

function checkSize({ total, batches }: Layout, maxWaiting: number): void {
  const maxRollouts = Math.min(MAX_ROLLOUTS, maxWaiting);
  if (total > maxRollouts || batches.length > MAX_BATCHES) {
    throw new SlotpoolError(
      "too_large",
      `The run has ${total} rollouts, with ${batches.length} different needs of CPUs, memory, architecture and network. ` +
        `The limits are ${maxRollouts} and ${MAX_BATCHES}. Split it into several runs.`,
    );
  }
}

/** Such an agent would never call its model, and every task would be graded untouched. */
function checkContext(agent: AgentConfig): void {
  if (!("maxTotalTokens" in agent) || agent.kind === "installed") return;
  if (agent.maxCompletionTokens < agent.maxTotalTokens) return;
  throw new SlotpoolError(
    "invalid_request",
    `The agent's maxCompletionTokens (${agent.maxCompletionTokens}) leaves no room for a prompt ` +
      `in its maxTotalTokens (${agent.maxTotalTokens}). Lower the first, or raise the second.`,
  );
}

/** Refuses what could never end as it was asked to. */
function checkSteering({ groups, differingGroups, maxCostUsd, config }: Manifest["request"]): void {
  const refuse = (message: string): never => {
    throw new SlotpoolError("invalid_request", message);
  };
  if (differingGroups && groups.some(({ rollouts, keep = rollouts }) => keep < 2))
    refuse(
      "The rewards of one rollout cannot differ. With differingGroups, keep 2 or more of each.",
    );
  const model = modelOf(config.agent);
  if (maxCostUsd && model && !model.prices)
    refuse("maxCostUsd cannot be kept to without prices. Give config.agent.model.prices.");
}

function checkMetadata(metadata: unknown = {}): void {
  if (Buffer.byteLength(JSON.stringify(metadata)) <= MAX_METADATA_BYTES) return;
  throw new SlotpoolError(
    "too_large",
    `The run's metadata is over the limit of ${MAX_METADATA_BYTES} bytes. Leave some of it out.`,
  );
}

/** Touching keeps a blob from expiring between its upload, or the HEAD that spared it, and now. */
async function touchBlobs(blobs: Blobs, groups: readonly Group[]): Promise<void> {
  const owners = new Map(groups.flatMap(({ task }) => blobsOf(task).map((d) => [d, task.name])));
  const digests = [...owners.keys()];
  const limit = pLimit(BLOBS_AT_ONCE);
  const found = await Promise.all(digests.map((digest) => limit(() => blobs.touch(digest))));
  const digest = digests[found.indexOf(false)];
  if (!digest) return;
  throw new SlotpoolError(
    "invalid_request",
    `Task ${owners.get(digest)} needs the blob ${digest}, which the scheduler lacks. Upload it first.`,
  );
}
