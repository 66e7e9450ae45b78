import {
  failedResult,
  RecordedResult,
  RUN_FORMAT_VERSION,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Records } from "@slotpool/store";
import type { Metrics } from "../metrics.ts";
import type { Database } from "../redis/database.ts";
import { type Manifests, readRecord } from "./manifests.ts";

/** Few enough that other writes are not kept long behind them. */
const FAILURES_PER_ROUND = 32;

type Outcome = Pick<RecordedResult, "result" | "earlierFailures" | "files">;

const keyOf = (runId: string, { group, index }: { group: number; index: number }): string =>
  `runs/${runId}/results/${group}-${index}.json`;

/**
 * A result goes to the store, only if absent, and then to Redis. After a crash between the two,
 * whatever reaches Redis next for that rollout records the stored one.
 */
export class Results {
  constructor(
    private readonly database: Database,
    private readonly records: Records,
    private readonly manifests: Manifests,
    private readonly metrics: Metrics,
  ) {}

  async record(
    attempt: { runId: string; rollout: number; leaseId: string },
    outcome: Outcome,
  ): Promise<void> {
    const { runId, rollout, leaseId } = attempt;
    await this.store(runId, rollout, outcome);
    const to = rollout + 1;
    await this.database.run("recordResults", { runId, from: rollout, to, stop: to, leaseId });
  }

  /** Records some rollouts that ended with no runner's result, and says whether there were any. */
  async recordFailedTickets(): Promise<boolean> {
    const { ticket } = await this.database.run("readFailedTicket", { limit: FAILURES_PER_ROUND });
    if (!ticket) return false;
    const { runId, from, stop, failure } = ticket;
    const result = failedResult(failure.stage, new SlotpoolError(failure.cause, failure.message));
    await Promise.all(
      ticket.earlierFailures.map((earlierFailures, offset) =>
        this.store(runId, from + offset, { result, earlierFailures, files: null }),
      ),
    );
    const to = from + ticket.earlierFailures.length;
    await this.database.run("recordResults", { runId, from, to, stop });
    return true;
  }

  async read(runId: string, rollout: number): Promise<RecordedResult> {
    const { layout } = await this.manifests.get(runId);
    const text = await readRecord(this.records, keyOf(runId, layout.locate(rollout)));
    return RecordedResult.parse(JSON.parse(text));
  }

  private async store(runId: string, rollout: number, outcome: Outcome): Promise<void> {
    const { layout } = await this.manifests.get(runId);
    const { group, index, task } = layout.locate(rollout);
    const recorded: RecordedResult = {
      version: RUN_FORMAT_VERSION,
      group,
      index,
      taskName: task.name,
      ...outcome,
    };
    if (await this.records.create(keyOf(runId, recorded), JSON.stringify(recorded))) {
      this.metrics.results.inc({ cause: outcome.result.failure?.cause ?? "none" });
    }
  }
}
