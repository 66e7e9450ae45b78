import { rm } from "node:fs/promises";
import type { SchedulerClient } from "@slotpool/client";
import {
  type Digest,
  hasCause,
  messageOf,
  type RecordedResult,
  type RolloutResult,
  type RunStatus,
} from "@slotpool/protocol";
import { unpackFolder } from "@slotpool/store";
import type { FarmRun } from "../results/state.ts";
import { finish, type Session } from "./backend.ts";
import { visitEach } from "./concurrency.ts";
import { impatientClient } from "./pool-check.ts";

/** Short, since each reply also refreshes the counts on the screen. */
const POLL_MS = 2000;
/** For cancelling a run and fetching what it had recorded, once the eval is stopping. */
const WIND_DOWN_MS = 30_000;
const CONCURRENT_DOWNLOADS = 8;
const DOWNLOAD_TRIES = 3;

type Keeps = (result: RolloutResult) => boolean;

/** Moves a run's results into the output folder. Collecting again goes on where it stopped. */
class Collector {
  #cursor = 0;

  constructor(
    private readonly client: SchedulerClient,
    private readonly run: FarmRun,
    private readonly session: Session,
    private readonly keeps: Keeps,
  ) {}

  /** Returns how the run ended. */
  async collect(signal: AbortSignal): Promise<RunStatus> {
    for (;;) {
      const poll = { cursor: this.#cursor, waitMs: POLL_MS, signal };
      const { results, cursor, status } = await this.client.results(this.run.run_id, poll);
      this.session.progress.following(status);
      await visitEach(results, CONCURRENT_DOWNLOADS, signal, (result, signal) =>
        this.#take(result, signal),
      );
      signal.throwIfAborted();
      this.#cursor = cursor;
      // The status may be newer than its page, so only an empty page proves that none is left.
      const isOver = status.state === "finished" || status.state === "cancelled";
      if (isOver && (results.length === 0 || cursor >= status.total)) {
        await this.session.output.forgetRun(this.run);
        return status;
      }
    }
  }

  async cancelAndCollect(signal: AbortSignal): Promise<void> {
    try {
      await this.client.cancelRun(this.run.run_id, signal);
    } catch (error) {
      // It was never submitted.
      if (hasCause(error, "not_found")) return this.session.output.forgetRun(this.run);
      throw error;
    }
    await this.collect(signal);
  }

  async #take(recorded: RecordedResult, signal: AbortSignal): Promise<void> {
    const { output } = this.session;
    const group = this.run.groups[recorded.group];
    const trajIndex = group?.traj_is[recorded.index];
    if (group === undefined || trajIndex === undefined) return;
    if (!this.keeps(recorded.result) || output.has(group.task_name, trajIndex)) return;
    const trial = output.newTrial(group.task_name, trajIndex);
    if (recorded.files) await this.#download(recorded.files, output.folderOf(trial), signal);
    await finish(this.session, trial, recorded);
  }

  async #download(files: Digest, folder: string, signal: AbortSignal): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        return await unpackFolder(await this.client.blobs.open(files, signal), folder);
      } catch (error) {
        await rm(folder, { recursive: true, force: true });
        if (signal.aborted || hasCause(error, "scheduler_unreachable")) throw error;
        if (tries < DOWNLOAD_TRIES) continue;
        // The reward is worth having even so.
        this.session.progress.warn(`${folder} lacks the rollout's files: ${messageOf(error)}`);
        return;
      }
    }
  }
}

/** Submits a run and collects its results. On Ctrl-C or a failure, the run is cancelled. */
export async function followRun(
  client: SchedulerClient,
  run: FarmRun,
  session: Session,
  { submit, keeps }: { submit: (signal: AbortSignal) => Promise<unknown>; keeps: Keeps },
): Promise<void> {
  const collector = new Collector(client, run, session, keeps);
  try {
    await submit(session.signal);
    const { state } = await collector.collect(session.signal);
    if (state === "cancelled") {
      session.progress.warn(
        `The run ${run.run_id} was cancelled on the scheduler, by somebody else or because this ` +
          "process was out of touch for too long.",
      );
    }
  } catch (error) {
    await collector.cancelAndCollect(AbortSignal.timeout(WIND_DOWN_MS)).catch((why: unknown) => {
      session.progress.warn(
        `Cannot wind up the run ${run.run_id} (${messageOf(why)}). With nobody following, it ` +
          "cancels itself, and --resume collects its results.",
      );
    });
    if (!session.signal.aborted) throw error;
  }
}

/** Cancels a run that an earlier eval left behind, and keeps the rewards that it reached. */
export async function collectLeftoverRun(run: FarmRun, session: Session): Promise<void> {
  const client = impatientClient(session.settings.scheduler);
  const collector = new Collector(client, run, session, ({ reward }) => reward !== null);
  await collector.cancelAndCollect(session.signal).catch((error: unknown) => {
    if (session.signal.aborted) return;
    session.progress.warn(
      `Cannot collect the earlier run ${run.run_id}, so its rollouts run again: ${messageOf(error)}`,
    );
  });
}
