import {
  blobsOf,
  type ResultsPage,
  type RunList,
  type RunManifest,
  type RunRequest,
  type RunStatus,
  requirementsFor,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Blobs } from "@slotpool/store";
import type { z } from "zod";
import { BOUNDS } from "../bounds.ts";
import type { Core, Poll } from "../core.ts";
import { encodeDemand } from "../plan/demand.ts";
import type { RunRecord } from "../redis/scripts.ts";
import { type Group, Layout } from "./layout.ts";

const MAX_ROLLOUTS = 1_000_000;
/** Well below the bound on lanes, so that one run cannot shut others out of the line. */
const MAX_BATCHES = 250;
const MAX_METADATA_BYTES = 8 * 1024 * 1024;
const RESULTS_PER_PAGE = 100;

export async function submitRun(
  core: Core,
  runId: string,
  { secrets, ...request }: z.output<typeof RunRequest>,
): Promise<RunStatus> {
  checkSize(new Layout(request.groups), core.maxWaiting);
  checkMetadata(request.metadata);
  await checkBlobs(core.store.blobs, request.groups);
  const { createdAtMs, layout } = await core.manifests.create(runId, request);
  const { name, tenant, priority, abandonAfterMs } = request;
  const { run, isNew } = await core.database.run("createRun", {
    runId,
    name,
    tenant,
    priority,
    createdAtMs,
    abandonAfterMs,
    total: layout.total,
    maxAttempts: request.config.maxAttempts,
    maxWaiting: core.maxWaiting,
    secrets: JSON.stringify(secrets),
    batches: layout.batches.map(({ task, from, stop }) => ({
      demand: encodeDemand({
        kind: "rollout",
        tenant,
        priority,
        slots: 1,
        resources: task.resources,
        requires: requirementsFor(task.image, request.requires),
      }),
      from,
      stop,
    })),
  });
  if (!run) {
    throw new SlotpoolError(
      "busy",
      `The line is full: it holds up to ${core.maxWaiting} leases and rollouts (--max-waiting), ` +
        `${BOUNDS.liveRuns} runs, and ${BOUNDS.lanes} different demands. Submit the run again later.`,
    );
  }
  if (isNew) await core.dispatcher.chore.wake();
  return runStatus(core, runId);
}

export async function runStatus(core: Core, runId: string): Promise<RunStatus> {
  const { run } = await core.database.run("followRun", { runId, cursor: 0, limit: 0 });
  return statusOf(core, found(runId, run));
}

export async function runManifest(core: Core, runId: string): Promise<RunManifest> {
  await runStatus(core, runId);
  const { metadata, config, groups } = (await core.manifests.get(runId)).request;
  const named = groups.map(({ task, rollouts }) => ({ taskName: task.name, rollouts }));
  return { metadata, config, groups: named };
}

export async function listRuns(
  core: Core,
  page: { offset: number; limit: number },
): Promise<RunList> {
  const { runs, total } = await core.database.run("listRuns", page);
  return { runs: runs.map((run) => statusOf(core, run)), total };
}

export async function cancelRun(core: Core, runId: string): Promise<RunStatus> {
  const { run } = await core.database.run("cancelRun", { runId });
  return statusOf(core, found(runId, run));
}

/** The results from `cursor` on. With none yet, waits for one, unless none can come. */
export async function resultsPage(
  core: Core,
  runId: string,
  position: { cursor: number; epoch?: string },
  { waitMs, signal }: Poll,
): Promise<ResultsPage> {
  const untilMs = performance.now() + waitMs;
  using changes = core.events.watch(`run ${runId}`);
  for (;;) {
    const page = await core.database.run("followRun", {
      runId,
      ...position,
      limit: RESULTS_PER_PAGE,
    });
    const run = found(runId, page.run);
    const leftMs = untilMs - performance.now();
    if (page.rollouts.length > 0 || run.recorded === run.total || leftMs <= 0) {
      const results = await Promise.all(page.rollouts.map((n) => core.results.read(runId, n)));
      return {
        results,
        cursor: page.from + results.length,
        epoch: page.epoch,
        status: statusOf(core, run),
      };
    }
    // Reading again shows that the run is still followed.
    await changes.next(Math.min(leftMs, (run.abandonAfterMs ?? Infinity) / 4), signal);
  }
}

function statusOf({ dispatcher }: Core, record: RunRecord): RunStatus {
  const { waitingDemand, abandonAfterMs: _, ...run } = record;
  const waits = run.state === "running" && waitingDemand !== undefined;
  return {
    ...run,
    waiting: run.total - run.recorded - run.running,
    waitReason: waits ? dispatcher.reasonFor(waitingDemand) : null,
  };
}

function found(runId: string, run: RunRecord | undefined): RunRecord {
  if (run) return run;
  throw new SlotpoolError("not_found", `There is no run ${runId}. GET /v1/runs lists them.`);
}

function checkSize({ total, batches }: Layout, maxWaiting: number): void {
  const maxRollouts = Math.min(MAX_ROLLOUTS, maxWaiting);
  if (total > maxRollouts || batches.length > MAX_BATCHES) {
    throw new SlotpoolError(
      "too_large",
      `The run has ${total} rollouts, with ${batches.length} different needs of CPUs, memory and architecture. ` +
        `The limits are ${maxRollouts} and ${MAX_BATCHES}. Split it into several runs.`,
    );
  }
}

function checkMetadata(metadata: unknown = {}): void {
  if (Buffer.byteLength(JSON.stringify(metadata)) <= MAX_METADATA_BYTES) return;
  throw new SlotpoolError(
    "too_large",
    `The run's metadata is over the limit of ${MAX_METADATA_BYTES} bytes. Leave some of it out.`,
  );
}

async function checkBlobs(blobs: Blobs, groups: readonly Group[]): Promise<void> {
  const owners = new Map(groups.flatMap(({ task }) => blobsOf(task).map((d) => [d, task.name])));
  for (const [digest, taskName] of owners) {
    if (!(await blobs.has(digest))) {
      throw new SlotpoolError(
        "invalid_request",
        `Task ${taskName} needs the blob ${digest}, which the scheduler lacks. Upload it first.`,
      );
    }
  }
}
