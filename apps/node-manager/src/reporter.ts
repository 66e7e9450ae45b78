import { setTimeout as sleep } from "node:timers/promises";
import { SchedulerClient, splitUrls } from "@slotpool/client";
import type { Node } from "@slotpool/node";
import {
  type ApiKey,
  hasCause,
  messageOf,
  type NodeReport,
  SlotpoolError,
  STOP_NOTICES,
} from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";

/** A scheduler that is started at the same time as its nodes needs a moment. */
const FIRST_REPORT_PATIENCE_MS = 5000;
const REPORT_TIMEOUT_MS = 10_000;
const LAST_REPORT_TIMEOUT_MS = 2000;
/** Until a scheduler has said how often to report. */
const DEFAULT_INTERVAL_MS = 2000;

/** A node's place in a pool. */
export interface Membership {
  schedulerUrl: string;
  apiKey: ApiKey;
  /** Where the node manager is reached. */
  url: string;
}

/** Keeps the scheduler told of a node's state, and ends the leases that it says are over. */
export class Reporter {
  #intervalMs = DEFAULT_INTERVAL_MS;
  #poolHosts: string[] = [];
  #isFailing = false;
  #isStopping = false;
  #reporting: Promise<void> | undefined;
  #inFlight: AbortController | undefined;
  /** Aborting it brings the next report forward. */
  #rest = new AbortController();
  /** Those who wait for the next report to be over. */
  readonly #waiting: (() => void)[] = [];

  constructor(
    private readonly node: Node,
    private membership: Membership,
    private readonly logger: Logger,
  ) {
    this.#protectPool();
  }

  /** Throws unless the scheduler accepts the first report. No later failure stops the reports. */
  async start(): Promise<void> {
    await this.#report(FIRST_REPORT_PATIENCE_MS).catch((error: unknown) => {
      // An outage of the scheduler must not cost the leases that the node kept across its restart.
      const isNeeded = this.node.state().holdings.length > 0;
      if (!isNeeded || !hasCause(error, "scheduler_unreachable", "store_failed")) throw error;
    });
    this.#reporting = this.#keepReporting();
  }

  /** Reports from now on, whether or not there is a scheduler yet. */
  async startAlone(): Promise<void> {
    const first = this.reportNow();
    this.#reporting = this.#keepReporting();
    await atMost(LAST_REPORT_TIMEOUT_MS, first);
  }

  join(membership: Membership): void {
    this.membership = membership;
    this.#inFlight?.abort();
    this.#rest.abort();
  }

  /** Returns once the state as it is now has been reported, or that has failed. */
  reportNow(): Promise<void> {
    if (this.#isStopping) return Promise.resolve();
    this.#rest.abort();
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** Ends the reports with one that asks for no more work. Never throws. */
  async stop(): Promise<void> {
    this.#isStopping = true;
    this.#rest.abort();
    // A report in flight is waited for, if it is quick, or it could overtake the last one.
    await atMost(LAST_REPORT_TIMEOUT_MS, this.#reporting);
    this.#inFlight?.abort();
    await this.#reporting;
    for (const resolve of this.#waiting.splice(0)) resolve();
    const last = { ...this.#state(), problem: STOP_NOTICES.stopped };
    await this.#scheduler(0)
      .reportNode(last, AbortSignal.timeout(LAST_REPORT_TIMEOUT_MS))
      .catch(() => {});
  }

  async #keepReporting(): Promise<void> {
    for (;;) {
      await sleep(this.#intervalMs, undefined, { signal: this.#rest.signal }).catch(() => {});
      if (this.#isStopping) return;
      this.#rest = new AbortController();
      const waiting = this.#waiting.splice(0);
      await this.#reportOrWarn();
      for (const resolve of waiting) resolve();
    }
  }

  async #reportOrWarn(): Promise<void> {
    try {
      await this.#report(0);
      if (this.#isFailing) this.logger.info("the scheduler takes reports again");
      this.#isFailing = false;
    } catch (error) {
      if (this.#isFailing || this.#isStopping) return;
      this.logger.warn({ reason: messageOf(error) }, "reports are failing; sandboxes keep running");
      this.#isFailing = true;
    }
  }

  async #report(patienceMs: number): Promise<void> {
    const { schedulerUrl } = this.membership;
    const controller = new AbortController();
    this.#inFlight = controller;
    const timer = setTimeout(() => controller.abort(silent(schedulerUrl)), REPORT_TIMEOUT_MS);
    const reply = await this.#scheduler(patienceMs)
      .reportNode(this.#state(), controller.signal)
      .finally(() => clearTimeout(timer));
    // A slow engine must not delay the reports. A lease that fails to end is named again.
    for (const leaseId of reply.endedLeaseIds) {
      this.node.endLease(leaseId).catch((error) => {
        this.logger.warn({ leaseId, reason: messageOf(error) }, "cannot end a lease");
      });
    }
    this.#intervalMs = reply.nextReportMs;
    this.node.expect(reply.ahead ?? []);
    this.#poolHosts = reply.poolHosts ?? this.#poolHosts;
    this.#protectPool();
  }

  #protectPool(): void {
    const { schedulerUrl, url } = this.membership;
    void this.node.protect([...splitUrls(schedulerUrl), url, ...this.#poolHosts]);
  }

  #state(): NodeReport {
    return { ...this.node.state(), url: this.membership.url };
  }

  #scheduler(patienceMs: number): SchedulerClient {
    const { schedulerUrl: url, apiKey } = this.membership;
    return new SchedulerClient({ url, apiKey, patienceMs });
  }
}

async function atMost(limitMs: number, work: Promise<void> | undefined): Promise<void> {
  await Promise.race([work, sleep(limitMs, undefined, { ref: false })]);
}

function silent(url: string): SlotpoolError {
  return new SlotpoolError(
    "scheduler_unreachable",
    `The scheduler at ${url} has not answered in ${REPORT_TIMEOUT_MS / 1000} s. ` +
      "Start it, or correct the address.",
  );
}
