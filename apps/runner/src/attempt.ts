import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { remoteSlot, type SchedulerClient } from "@slotpool/client";
import {
  type Attempt,
  type Claim,
  type Digest,
  failedResult,
  hasCause,
  messageOf,
  type RolloutResult,
  SlotpoolError,
} from "@slotpool/protocol";
import { runRollout } from "@slotpool/rollout";
import type { Logger } from "@slotpool/service";
import { packFolder } from "@slotpool/store";

/** How long a runner that is closing may take to post a result that it already has. */
const LAST_POST_MS = 10_000;
/** A hand-back that takes longer is left to the lease's expiry. */
const HAND_BACK_MS = 3000;

export interface AttemptContext {
  runnerId: string;
  scheduler: SchedulerClient;
  logger: Logger;
}

/** One delivery of a job: claim, run, upload, post. */
export class RunningAttempt {
  /** Never rejects. An attempt that cannot be finished is left to its lease's expiry. */
  readonly done: Promise<void>;
  private readonly claim: Claim;
  private readonly logger: Logger;
  private readonly scheduler: SchedulerClient;
  /** Stops the rollout. */
  private readonly work = new AbortController();
  /** Stops the calls to the scheduler, which go on after a cancellation to post its result. */
  private readonly calls = new AbortController();
  private readonly lease = new AbortController();
  private lastPost: NodeJS.Timeout | undefined;
  private isLeaving = false;

  constructor(
    private readonly leaseId: string,
    { runnerId, scheduler, logger }: AttemptContext,
  ) {
    this.claim = { runnerId, claimId: randomUUID() };
    this.scheduler = scheduler;
    this.logger = logger.child({ leaseId });
    this.done = this.run().finally(() => clearTimeout(this.lastPost));
  }

  /** On the scheduler's word: the run is cancelled, or the lease has ended. */
  stop(error: SlotpoolError): void {
    this.work.abort(error);
    if (error.code === "cancelled") return;
    this.lease.abort(error);
    this.calls.abort(error);
  }

  /** Stops the rollout, and gives it back to the line unless it has a reward already. */
  leave(): void {
    const reason = new SlotpoolError("cancelled", "The runner is stopping.");
    this.isLeaving = true;
    this.work.abort(reason);
    this.lastPost ??= setTimeout(() => this.calls.abort(reason), LAST_POST_MS).unref();
  }

  private async run(): Promise<void> {
    try {
      const attempt = await this.scheduler.claimAttempt(
        this.leaseId,
        this.claim,
        this.calls.signal,
      );
      if (await this.runClaimed(attempt)) return;
    } catch (error) {
      // A second delivery of the job, or an attempt that the scheduler has ended.
      if (hasCause(error, "conflict", "lease_ended")) {
        this.logger.info({ reason: error.message }, "attempt dropped");
        return;
      }
      if (!this.isLeaving) this.logger.warn({ reason: messageOf(error) }, "attempt not finished");
    }
    if (this.isLeaving) await this.handBack();
  }

  /** Says whether a result was posted. */
  private async runClaimed(attempt: Attempt): Promise<boolean> {
    let folder: string;
    try {
      folder = await mkdtemp(join(tmpdir(), "slotpool-attempt-"));
    } catch (error) {
      await this.post(attempt, failedResult("setup", error), null);
      return true;
    }
    try {
      const result = await this.rollOut(attempt, folder);
      if (this.isLeaving && result.failure) return false;
      await this.post(attempt, result, await this.upload(folder));
      return true;
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }

  private async rollOut({ grant, ...rollout }: Attempt, folder: string): Promise<RolloutResult> {
    const { apiKey, blobs } = this.scheduler;
    const slot = remoteSlot(grant, { apiKey, leaseSignal: this.lease.signal });
    try {
      return await runRollout({ ...rollout, slot, blobs, folder, signal: this.work.signal });
    } finally {
      await slot.release();
    }
  }

  private async upload(folder: string): Promise<Digest | null> {
    this.calls.signal.throwIfAborted();
    try {
      return await this.scheduler.blobs.put(packFolder(folder), this.calls.signal);
    } catch (error) {
      this.calls.signal.throwIfAborted();
      // The reward stands without its files: losing them must not earn a retry.
      this.logger.warn({ reason: messageOf(error) }, "the attempt's files were not stored");
      return null;
    }
  }

  private async post(
    { rolloutId }: Attempt,
    result: RolloutResult,
    files: Digest | null,
  ): Promise<void> {
    const outcome = { ...this.claim, result, files };
    await this.scheduler.finishAttempt(this.leaseId, outcome, this.calls.signal);
    const { reward, failure } = result;
    this.logger.info({ rolloutId, reward, cause: failure?.cause }, "attempt finished");
  }

  private async handBack(): Promise<void> {
    await this.scheduler
      .handBackAttempt(this.leaseId, this.claim, AbortSignal.timeout(HAND_BACK_MS))
      .catch((error) => this.logger.warn({ reason: messageOf(error) }, "attempt not handed back"));
  }
}
