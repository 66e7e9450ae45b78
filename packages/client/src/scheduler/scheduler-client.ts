import {
  type Announcement,
  type ApiKey,
  Attempt,
  type AttemptOutcome,
  type Claim,
  GroupsPage,
  type HeldLease,
  type ImportedTasks,
  LeaseReply,
  type LeaseRequest,
  LineStatus,
  MAX_RECLAIMS,
  type MetricsTarget,
  type NodeReport,
  NodeReportReply,
  PoolStatus,
  type RecordedResult,
  RenewalReply,
  ResultsPage,
  type RolloutProgress,
  RunList,
  RunManifest,
  type RunnerReport,
  RunnerReportReply,
  RunPolicy,
  type RunRequest,
  RunStatus,
  type TaskAnnouncement,
  type TaskImport,
  TaskImportReply,
} from "@slotpool/protocol";
import { splitUrls } from "../addresses.ts";
import { type Call, callJson, callVoid, type Peer } from "../http.ts";
import { RemoteBlobs } from "./remote-blobs.ts";
import { SeenRollouts } from "./seen-rollouts.ts";

const DEFAULT_PATIENCE_MS = 60_000;
/** On top of a long poll's own wait. */
const POLL_MARGIN_MS = 15_000;
/** For calls that are made again soon: one that hangs must not hold up the next. */
const HEARTBEAT_TIMEOUT_MS = 5000;
/** A follower hears of a change in status no later than this. */
const FOLLOW_POLL_MS = 2000;

export interface SchedulerClientOptions {
  /** One address, or several joined by commas. */
  url: string;
  apiKey: ApiKey;
  /** How long a call keeps trying while the scheduler is away or busy. */
  patienceMs?: number;
}

interface Poll {
  waitMs: number;
  /** Overrides the client's. */
  patienceMs?: number;
  signal?: AbortSignal;
}

/** One method for each route of the scheduler. */
export class SchedulerClient {
  readonly blobs: RemoteBlobs;
  readonly peer: Peer;

  constructor({ url, apiKey, patienceMs = DEFAULT_PATIENCE_MS }: SchedulerClientOptions) {
    splitUrls(url);
    const unreachable = "scheduler_unreachable";
    this.peer = { name: "the scheduler", url, apiKey, unreachable, patienceMs };
    this.blobs = new RemoteBlobs(this.peer);
  }

  /** Opens the pool's nodes too. */
  get apiKey(): ApiKey {
    return this.peer.apiKey;
  }

  status(signal?: AbortSignal): Promise<PoolStatus> {
    return callJson(this.peer, { method: "GET", path: "/v1/status", signal }, PoolStatus);
  }

  /** Who waits, at which place, and why. */
  line(signal?: AbortSignal): Promise<LineStatus> {
    return callJson(this.peer, { method: "GET", path: "/v1/line", signal }, LineStatus);
  }

  /** The node keeps its leases and gets no more, until it is restored. */
  drainNode(nodeId: string, signal?: AbortSignal): Promise<void> {
    const path = `${pathOf("nodes", nodeId)}/drain`;
    return callVoid(this.peer, { method: "POST", path, signal });
  }

  restoreNode(nodeId: string, signal?: AbortSignal): Promise<void> {
    const path = `${pathOf("nodes", nodeId)}/restore`;
    return callVoid(this.peer, { method: "POST", path, signal });
  }

  /** Names the node's leases, and sends their grants only if the scheduler does not know them all. */
  async reportNode(report: NodeReport, signal?: AbortSignal): Promise<NodeReportReply> {
    const send = (json: NodeReport): Promise<NodeReportReply> =>
      callJson(this.peer, heartbeat("/v1/nodes/report", json, signal), NodeReportReply);
    const heldLeaseIds = report.holdings.map(({ leaseId }) => leaseId);
    const reply = await send({ ...report, holdings: [], heldLeaseIds });
    return reply.wantsHoldings ? send(report) : reply;
  }

  /** Joins the line, or asks again. Throws `never_fits`, or `lease_ended` once the id is spent. */
  askLease(leaseId: string, request: LeaseRequest, poll: Poll): Promise<LeaseReply> {
    const call = longPoll({ method: "PUT", path: pathOf("leases", leaseId), json: request }, poll);
    return callJson(this.peer, call, LeaseReply);
  }

  renewLeases(leaseIds: string[], signal?: AbortSignal): Promise<RenewalReply> {
    return callJson(this.peer, heartbeat("/v1/leases/renew", { leaseIds }, signal), RenewalReply);
  }

  /** Tells the scheduler of the leases that a renewal called `unknown`. */
  async reclaimLeases(held: HeldLease[], signal?: AbortSignal): Promise<void> {
    for (let from = 0; from < held.length; from += MAX_RECLAIMS) {
      const leases = held.slice(from, from + MAX_RECLAIMS);
      await callVoid(this.peer, heartbeat("/v1/leases/reclaim", { leases }, signal));
    }
  }

  /** Gives the slots back, or leaves the line. */
  releaseLease(leaseId: string, signal?: AbortSignal): Promise<void> {
    return callVoid(this.peer, { method: "DELETE", path: pathOf("leases", leaseId), signal });
  }

  /** Says what will be asked for soon, so that nodes prepare it. Upload the images' blobs first. */
  announce(id: string, announcement: Announcement, signal?: AbortSignal): Promise<void> {
    const path = pathOf("announcements", id);
    return callVoid(this.peer, { method: "PUT", path, json: announcement, signal });
  }

  /** As `announce`, for the tasks of a run that will be submitted soon. */
  announceTasks(id: string, announcement: TaskAnnouncement, signal?: AbortSignal): Promise<void> {
    const path = `${pathOf("announcements", id)}/tasks`;
    return callVoid(this.peer, { method: "PUT", path, json: announcement, signal });
  }

  /** Ends an announcement before it expires. */
  withdraw(id: string, signal?: AbortSignal): Promise<void> {
    return callVoid(this.peer, { method: "DELETE", path: pathOf("announcements", id), signal });
  }

  /** Has the scheduler read tasks, and waits for as long as that takes. */
  async importTasks(
    request: TaskImport,
    { signal, onProgress }: { signal?: AbortSignal; onProgress?(text: string): void } = {},
  ): Promise<ImportedTasks> {
    const path = "/v1/tasks/import";
    const call = longPoll(
      { method: "POST", path, json: request },
      { waitMs: FOLLOW_POLL_MS, signal },
    );
    for (;;) {
      const reply = await callJson(this.peer, call, TaskImportReply);
      if (reply.state === "done") return reply;
      onProgress?.(reply.progress);
    }
  }

  submitRun(runId: string, request: RunRequest, signal?: AbortSignal): Promise<RunStatus> {
    const path = pathOf("runs", runId);
    return callJson(this.peer, { method: "PUT", path, json: request, signal }, RunStatus);
  }

  runStatus(runId: string, signal?: AbortSignal): Promise<RunStatus> {
    return callJson(this.peer, { method: "GET", path: pathOf("runs", runId), signal }, RunStatus);
  }

  runManifest(runId: string, signal?: AbortSignal): Promise<RunManifest> {
    const path = `${pathOf("runs", runId)}/manifest`;
    return callJson(this.peer, { method: "GET", path, signal }, RunManifest);
  }

  listRuns(page: { offset?: number; limit?: number } = {}, signal?: AbortSignal): Promise<RunList> {
    return callJson(this.peer, { method: "GET", path: "/v1/runs", query: page, signal }, RunList);
  }

  cancelRun(runId: string, signal?: AbortSignal): Promise<RunStatus> {
    const path = `${pathOf("runs", runId)}/cancel`;
    return callJson(this.peer, { method: "POST", path, signal }, RunStatus);
  }

  /** Results from `cursor` on. With none yet, waits up to `waitMs` for one. Prefer `follow`. */
  results(
    runId: string,
    { cursor, epoch, ...poll }: Poll & { cursor: number; epoch?: string },
  ): Promise<ResultsPage> {
    const path = `${pathOf("runs", runId)}/results`;
    const call = longPoll({ method: "GET", path, query: { cursor, epoch } }, poll);
    return callJson(this.peer, call, ResultsPage);
  }

  /**
   * Gives each result of a run exactly once, also across a loss of Redis, and ends when the run
   * has. A step may have no results, and only bring the status.
   */
  async *follow(
    runId: string,
    { signal }: { signal?: AbortSignal } = {},
  ): AsyncIterable<{ results: RecordedResult[]; status: RunStatus }> {
    const seen = new SeenRollouts();
    let page = await this.results(runId, { cursor: 0, waitMs: 0, signal });
    for (;;) {
      const { cursor, epoch, status } = page;
      yield { results: page.results.filter((result) => seen.add(result)), status };
      if (seen.size === status.total && status.recorded === status.total) return;
      page = await this.results(runId, { cursor, epoch, waitMs: FOLLOW_POLL_MS, signal });
    }
  }

  /** Finished groups from `cursor` on. With none yet, waits up to `waitMs` for one. */
  groups(
    runId: string,
    {
      cursor,
      limit,
      samples,
      ...poll
    }: Poll & { cursor: number; limit?: number; samples?: boolean },
  ): Promise<GroupsPage> {
    const path = `${pathOf("runs", runId)}/groups`;
    const query = { cursor, limit, samples: samples?.toString() };
    const ifTooLarge =
      `Read on from cursor ${cursor} with samples: false, and download each rollout for its ` +
      "sample.json. With tokens: tito, samples are far smaller.";
    const call = longPoll({ method: "GET", path, query, ifTooLarge }, poll);
    return callJson(this.peer, call, GroupsPage);
  }

  /** To be called once the model's servers have those weights. Gives the policy in force. */
  announcePolicy(runId: string, policy: RunPolicy, signal?: AbortSignal): Promise<RunPolicy> {
    const path = `${pathOf("runs", runId)}/policy`;
    return callJson(this.peer, { method: "PUT", path, json: policy, signal }, RunPolicy);
  }

  reportRunner(report: RunnerReport, signal?: AbortSignal): Promise<RunnerReportReply> {
    return callJson(this.peer, heartbeat("/v1/runners/report", report, signal), RunnerReportReply);
  }

  /** Throws `lease_ended` if the attempt is over, and `conflict` if it has another claim. */
  claimAttempt(leaseId: string, claim: Claim, signal?: AbortSignal): Promise<Attempt> {
    const path = `${pathOf("attempts", leaseId)}/claim`;
    return callJson(this.peer, { method: "POST", path, json: claim, signal }, Attempt);
  }

  /** Throws `lease_ended` if the attempt ended before its result came. */
  finishAttempt(leaseId: string, outcome: AttemptOutcome, signal?: AbortSignal): Promise<void> {
    const path = `${pathOf("attempts", leaseId)}/result`;
    return callVoid(this.peer, { method: "POST", path, json: outcome, signal });
  }

  putProgress(leaseId: string, progress: RolloutProgress): Promise<void> {
    const path = `${pathOf("attempts", leaseId)}/progress`;
    return callVoid(this.peer, { ...heartbeat(path, progress, undefined), method: "PUT" });
  }

  /** Tells where a daemon's metrics are. It tries once. */
  putTarget(target: MetricsTarget, signal?: AbortSignal): Promise<void> {
    const call = heartbeat("/v1/targets", target, signal);
    return callVoid(this.peer, { ...call, method: "PUT", patienceMs: 0 });
  }

  /** Returns the rollout to the line, without counting this attempt. */
  handBackAttempt(leaseId: string, claim: Claim, signal?: AbortSignal): Promise<void> {
    const path = `${pathOf("attempts", leaseId)}/hand-back`;
    return callVoid(this.peer, { method: "POST", path, json: claim, signal });
  }
}

const pathOf = (kind: string, id: string): string => `/v1/${kind}/${encodeURIComponent(id)}`;

function longPoll(call: Call, { waitMs, signal, patienceMs }: Poll): Call {
  return {
    ...call,
    query: { ...call.query, waitMs },
    signal,
    patienceMs,
    timeoutMs: waitMs + POLL_MARGIN_MS,
  };
}

function heartbeat(path: string, json: unknown, signal: AbortSignal | undefined): Call {
  return { method: "POST", path, json, signal, timeoutMs: HEARTBEAT_TIMEOUT_MS };
}
