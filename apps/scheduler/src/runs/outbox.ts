import type { AttemptJob } from "@slotpool/protocol";
import { ATTEMPT_QUEUE } from "@slotpool/store";
import { Queue } from "bullmq";
import type { Database } from "../redis/database.ts";

const JOBS_PER_ROUND = 256;

/** Moves granted attempts into BullMQ. A job that is added twice still runs once: it is claimed. */
export class Outbox {
  private readonly queue: Queue<AttemptJob>;

  constructor(private readonly database: Database) {
    this.queue = new Queue(ATTEMPT_QUEUE.name, {
      prefix: ATTEMPT_QUEUE.prefix,
      connection: database.redis,
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      streams: { events: { maxLen: 100 } },
    });
    // These repeat the connection's own errors, which surface where it is used.
    this.queue.on("error", () => {});
  }

  async waitUntilReady(): Promise<void> {
    await this.queue.waitUntilReady();
  }

  /** Posts some jobs, and says whether more are waiting. */
  async post(): Promise<boolean> {
    const { leaseIds } = await this.database.run("drainOutbox", {
      posted: [],
      limit: JOBS_PER_ROUND,
    });
    if (leaseIds.length === 0) return false;
    await this.queue.addBulk(
      leaseIds.map((leaseId) => ({
        name: "attempt",
        data: { version: 1, leaseId },
        opts: { jobId: leaseId },
      })),
    );
    const rest = await this.database.run("drainOutbox", { posted: leaseIds, limit: 1 });
    return rest.leaseIds.length > 0;
  }

  close(): Promise<void> {
    return this.queue.close();
  }
}
