import { setTimeout as sleep } from "node:timers/promises";
import { SchedulerClient } from "@slotpool/client";
import type { Node } from "@slotpool/node";
import { messageOf, type NodeReport, SlotpoolError } from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";

/** A scheduler that is started at the same time as its nodes needs a moment. */
const FIRST_REPORT_PATIENCE_MS = 5000;
const REPORT_TIMEOUT_MS = 10_000;
const LAST_REPORT_TIMEOUT_MS = 2000;

export interface ReporterOptions {
  node: Node;
  /** Where the node manager is reached. */
  url: string;
  schedulerUrl: string;
  apiKey: string;
  logger: Logger;
}

/** Keeps the scheduler told of a node's state, and ends the leases that it says are over. */
export class Reporter {
  readonly #stopping = new AbortController();
  #reporting: Promise<void> | undefined;
  #inFlight: AbortController | undefined;

  constructor(private readonly options: ReporterOptions) {}

  /** Throws unless the scheduler accepts the first report. No later failure stops the reports. */
  async start(): Promise<void> {
    this.#reporting = this.#keepReporting(await this.#report(FIRST_REPORT_PATIENCE_MS));
  }

  /** Ends the reports with one that asks for no more work. Never throws. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    // A report in flight is waited for, if it is quick, or it could overtake the last one.
    const impatience = setTimeout(() => this.#inFlight?.abort(), LAST_REPORT_TIMEOUT_MS);
    await this.#reporting;
    clearTimeout(impatience);
    const last = { ...this.#state(), problem: "The node manager has shut down." };
    await this.#scheduler(0)
      .reportNode(last, AbortSignal.timeout(LAST_REPORT_TIMEOUT_MS))
      .catch(() => {});
  }

  async #keepReporting(firstIntervalMs: number): Promise<void> {
    const { logger } = this.options;
    const { signal } = this.#stopping;
    let intervalMs = firstIntervalMs;
    let failing = false;
    while (await sleep(intervalMs, true, { signal }).catch(() => false)) {
      try {
        intervalMs = await this.#report(0);
        if (failing) logger.info("the scheduler takes reports again");
        failing = false;
      } catch (error) {
        if (!failing && !signal.aborted) {
          logger.warn({ reason: messageOf(error) }, "reports are failing; sandboxes keep running");
        }
        failing = true;
      }
    }
  }

  /** Returns the time until the next report. */
  async #report(patienceMs: number): Promise<number> {
    const { node, logger, schedulerUrl } = this.options;
    const controller = new AbortController();
    this.#inFlight = controller;
    const timer = setTimeout(() => controller.abort(silent(schedulerUrl)), REPORT_TIMEOUT_MS);
    const reply = await this.#scheduler(patienceMs)
      .reportNode(this.#state(), controller.signal)
      .finally(() => clearTimeout(timer));
    // A slow engine must not delay the reports. A lease that fails to end is named again.
    for (const leaseId of reply.endedLeaseIds) {
      node.endLease(leaseId).catch((error) => {
        logger.warn({ leaseId, reason: messageOf(error) }, "cannot end a lease");
      });
    }
    return reply.nextReportMs;
  }

  #state(): NodeReport {
    return { ...this.options.node.state(), url: this.options.url };
  }

  #scheduler(patienceMs: number): SchedulerClient {
    const { schedulerUrl: url, apiKey } = this.options;
    return new SchedulerClient({ url, apiKey, patienceMs });
  }
}

function silent(url: string): SlotpoolError {
  return new SlotpoolError(
    "scheduler_unreachable",
    `The scheduler at ${url} has not answered in ${REPORT_TIMEOUT_MS / 1000} s. ` +
      "Start it, or correct the address.",
  );
}
