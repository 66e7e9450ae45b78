import {
  failedResult,
  RecordedResult,
  RUN_FORMAT_VERSION,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Records } from "@slotpool/store";
import type { Metrics } from "../metrics.ts";
import type { Database } from "../redis/database.ts";
import type { ArgsOf } from "../redis/scripts.ts";
import type { Catalog } from "./catalog.ts";
import { resultsPrefixOf } from "./keys.ts";
import { type Manifests, type RunRef, readRecord } from "./manifests.ts";

/** Few enough that other writes are not kept long behind them. */
const FAILURES_PER_ROUND = 32;

type Outcome = Pick<RecordedResult, "result" | "earlierFailures" | "files">;

const keyOf = (runId: string, { group, index }: { group: number; index: number }): string =>
  `${resultsPrefixOf(runId)}${group}-${index}.json`;

/**
 * A result goes to the store, only if absent, and then to Redis. After a crash between the two,
 * whatever reaches Redis next for that rollout records the stored one.
 */
export class Results {
  constructor(
    private readonly database: Database,
    private readonly records: Records,
    private readonly manifests: Manifests,
    private readonly catalog: Catalog,
    private readonly metrics: Metrics,
  ) {}

  async record(
    attempt: RunRef & { rollout: number; leaseId: string },
    outcome: Outcome,
  ): Promise<void> {
    const { runId, rollout, leaseId } = attempt;
    await this.store(attempt, rollout, outcome);
    await this.count({
      runId,
      rollouts: [rollout],
      leaseId,
    });
  }

  /**
   * Counts a rollout's result if the store has one that Redis has not heard of: its scheduler
   * crashed, or told a Redis that had just been replaced. Says whether it did.
   */
  async recordIfStored(run: RunRef, rollout: number): Promise<boolean> {
    const { layout } = await this.manifests.get(run);
    if (!(await this.records.read(keyOf(run.runId, layout.locate(rollout))))) return false;
    await this.count({ runId: run.runId, rollouts: [rollout] });
    return true;
  }

  /** Records some rollouts that ended with no runner's result, and says whether there were any. */
  async recordFailedTickets(): Promise<boolean> {
    const { ticket } = await this.database.run("readFailedTicket", { limit: FAILURES_PER_ROUND });
    if (!ticket) return false;
    const { runId, from, failure } = ticket;
    const result = failedResult(failure.stage, new SlotpoolError(failure.cause, failure.message));
    await Promise.all(
      ticket.earlierFailures.map((earlierFailures, offset) =>
        this.store(ticket, from + offset, { result, earlierFailures, files: null }),
      ),
    );
    const rollouts = ticket.earlierFailures.map((_, offset) => from + offset);
    await this.count({ runId, rollouts });
    return true;
  }

  async read(run: RunRef, rollout: number): Promise<RecordedResult> {
    const { layout } = await this.manifests.get(run);
    const text = await readRecord(this.records, keyOf(run.runId, layout.locate(rollout)));
    return RecordedResult.parse(JSON.parse(text));
  }

  private async count(stored: ArgsOf<"recordResults">): Promise<void> {
    const { run } = await this.database.run("recordResults", stored);
    await this.catalog.closeIfOver(run);
  }

  private async store(run: RunRef, rollout: number, outcome: Outcome): Promise<void> {
    const { layout } = await this.manifests.get(run);
    const { group, index, task } = layout.locate(rollout);
    const recorded: RecordedResult = {
      version: RUN_FORMAT_VERSION,
      group,
      index,
      taskName: task.name,
      ...outcome,
    };
    if (await this.records.create(keyOf(run.runId, recorded), JSON.stringify(recorded))) {
      this.metrics.results.inc({ cause: outcome.result.failure?.cause ?? "none" });
    }
  }
}
