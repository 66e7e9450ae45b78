import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  type Digest,
  Failure,
  type Holders,
  type LiveSlots,
  messageOf,
  type Position,
  RolloutProgress,
  type RolloutStory,
  type RolloutView,
  type RunningRollouts,
  SlotpoolError,
} from "@slotpool/protocol";
import { readStory, unpackFolder } from "@slotpool/store";
import pLimit from "p-limit";
import type { Core } from "../core.ts";
import { poolStatus } from "../nodes.ts";
import { list } from "../redis/script.ts";
import type { Layout } from "../runs/layout.ts";
import { runStatus } from "../runs/runs.ts";
import type { Scope } from "../scope.ts";
import { readHolders, readRunning, watchRollout } from "./scripts.ts";

/** A runner sends an attempt's progress for this long after somebody last asked for it. */
const WATCH_MS = 10_000;
const MAX_WATCHED = 32;
const MAX_RETRIED = 200;
const UNPACK_LIMITS = { bytes: 256 * 1024 * 1024, entries: 10_000 };
const unpacking = pLimit(2);

const failuresIn = (json: string): Failure[] => list(Failure).parse(JSON.parse(json));

function positionOf(layout: Layout, rollout: number): Position {
  const { group, index } = layout.locate(rollout);
  return { group, index };
}

export async function holdersOf(
  { database, manifests }: Core,
  nodeId: string,
): Promise<{ holders: (Holders["holders"][number] & { taskName?: string })[] }> {
  const found = await database.runScript("readHolders", readHolders, { nodeId });
  const holders = found.map(async ({ attempt, ...holder }) => {
    if (!attempt) return holder;
    const { layout } = await manifests.get(attempt);
    const rollout = { runId: attempt.runId, ...positionOf(layout, attempt.rollout) };
    return { ...holder, rollout, taskName: layout.locate(attempt.rollout).task.name };
  });
  return { holders: (await Promise.all(holders)).sort((a, b) => a.slot - b.slot) };
}

export async function liveSlots(core: Core, tenant: Scope): Promise<LiveSlots> {
  const holders: LiveSlots["holders"] = [];
  for (const { nodeId, url: nodeUrl } of (await poolStatus(core.database)).nodes) {
    for (const holder of (await holdersOf(core, nodeId)).holders) {
      if (holder.tenant === (tenant ?? holder.tenant)) holders.push({ ...holder, nodeId, nodeUrl });
    }
  }
  return { holders };
}

export async function runningRollouts(
  core: Core,
  runId: string,
  tenant: Scope,
): Promise<RunningRollouts> {
  const { createdAtMs } = await runStatus(core, runId, tenant);
  const { layout } = await core.manifests.get({ runId, createdAtMs });
  const args = { runId, limit: MAX_RETRIED };
  const { running, retried } = await core.database.runScript("readRunning", readRunning, args);
  return {
    running: running.map((rollout) => positionOf(layout, rollout)),
    retried: retried.map(({ rollout, failures }) => ({
      ...positionOf(layout, rollout),
      earlierFailures: failuresIn(failures),
    })),
  };
}

export async function rolloutView(
  core: Core,
  { runId, group, index }: Position & { runId: string },
  tenant: Scope,
): Promise<RolloutView> {
  const run = { runId, createdAtMs: (await runStatus(core, runId, tenant)).createdAtMs };
  const { layout } = await core.manifests.get(run);
  const rollout = layout.numberOf(group, index);
  if (rollout === undefined) {
    throw new SlotpoolError("not_found", `Run ${runId} has no rollout ${index} in group ${group}.`);
  }
  const taskName = layout.locate(rollout).task.name;
  const watch = { runId, rollout, watchMs: WATCH_MS, maxWatched: MAX_WATCHED };
  const { state, failures, progress, isRefused } = await core.database.runScript(
    "watchRollout",
    watchRollout,
    watch,
  );
  if (state !== "recorded") {
    return {
      ...(progress && RolloutProgress.parse(JSON.parse(progress))),
      taskName,
      state,
      earlierFailures: failuresIn(failures),
      problem: isRefused
        ? `${MAX_WATCHED} rollouts are being watched, the most at once.`
        : undefined,
    };
  }
  const { result, earlierFailures, files } = await core.results.read(run, rollout);
  const view = { taskName, state, result, earlierFailures, timings: result.timings };
  if (files === null) return view;
  return unpacking(() => storedStory(core, files)).then(
    (story) => ({ ...view, story }),
    (error: unknown) => ({ ...view, problem: `Its files cannot be shown: ${messageOf(error)}` }),
  );
}

async function storedStory({ store }: Core, files: Digest): Promise<RolloutStory> {
  const folder = await mkdtemp(join(tmpdir(), "slotpool-story-"));
  try {
    await unpackFolder(await store.blobs.open(files), folder, UNPACK_LIMITS);
    return await readStory(folder);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
