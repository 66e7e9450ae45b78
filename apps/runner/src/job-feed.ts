import { messageOf } from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";
import { ATTEMPT_QUEUE } from "@slotpool/store";
import { type Job, Worker } from "bullmq";
import type { Redis } from "ioredis";

const WARNING_INTERVAL_MS = 30_000;
/** A worker with room asks for a job every 5 s. Checks are counted, so a pause adds only one. */
const CHECKS = { everyMs: 1000, untilStuck: 12 };

export interface JobFeedOptions {
  redis: Redis;
  take(job: Job): Promise<void>;
  concurrency: number;
  logger: Logger;
  checks?: typeof CHECKS;
}

class WatchedWorker extends Worker {
  /** Checks since it last asked for a job. */
  idleChecks = 0;
  jobs = 0;

  protected override async moveToActive(token: string, name?: string): Promise<Job> {
    const job = await super.moveToActive(token, name);
    this.idleChecks = 0;
    return job;
  }
}

/**
 * Takes jobs from BullMQ. An outage of Redis can leave a worker waiting for ever on its blocking
 * connection, while the runner still reports room. One that has stopped asking is replaced.
 */
export class JobFeed {
  private worker: WatchedWorker;
  /** Those of replaced workers too. */
  private jobs = 0;
  private quietUntilMs = 0;
  private readonly timer: NodeJS.Timeout;

  constructor(private readonly options: JobFeedOptions) {
    const { everyMs, untilStuck } = options.checks ?? CHECKS;
    this.worker = this.startWorker();
    this.timer = setInterval(() => this.check(untilStuck), everyMs).unref();
  }

  /** Takes no more jobs. */
  async pause(): Promise<void> {
    clearInterval(this.timer);
    await this.worker.pause(true);
  }

  /** By force, since waiting for BullMQ's own bookkeeping would hang while Redis is away. */
  async close(): Promise<void> {
    clearInterval(this.timer);
    await this.worker.close(true);
  }

  private check(untilStuck: number): void {
    const { redis, concurrency, logger } = this.options;
    const { worker } = this;
    const shouldAsk = redis.status === "ready" && this.jobs < concurrency;
    worker.idleChecks = shouldAsk ? worker.idleChecks + 1 : 0;
    if (worker.idleChecks < untilStuck) return;
    logger.warn("the job queue's worker has stopped asking for jobs; starting another");
    worker.close(true).catch(() => {});
    this.worker = this.startWorker();
  }

  private startWorker(): WatchedWorker {
    const { redis, take, concurrency, logger } = this.options;
    const run = async (job: Job): Promise<void> => {
      this.jobs++;
      worker.jobs++;
      try {
        await take(job);
      } finally {
        this.jobs--;
        worker.jobs--;
        const inherited = this.jobs - this.worker.jobs;
        this.worker.concurrency = Math.max(concurrency - inherited, 1);
      }
    };
    const worker = new WatchedWorker(ATTEMPT_QUEUE.name, run, {
      prefix: ATTEMPT_QUEUE.prefix,
      connection: redis,
      concurrency: concurrency - this.jobs,
      // The stall check only clears a dead runner's jobs away. Its leases' expiry brings the retry.
      maxStalledCount: 0,
      runRetryDelay: 1000,
    });
    return worker.on("error", (error) => {
      if (performance.now() < this.quietUntilMs) return;
      this.quietUntilMs = performance.now() + WARNING_INTERVAL_MS;
      logger.warn({ reason: messageOf(error) }, "the job queue failed; rollouts go on");
    });
  }
}
