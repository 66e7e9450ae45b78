import { randomUUID } from "node:crypto";
import { basename, resolve } from "node:path";
import { RemotePool, RemoteSnapshots, SchedulerClient } from "@slotpool/client";
import {
  apiKeyFrom,
  type ListedSnapshot,
  type PoolStatus,
  type RunRequest,
  type RunStatus,
  SlotpoolError,
  type Task,
  type TaskImport,
  type Variables,
} from "@slotpool/protocol";
import { tarOfFolder } from "./archives.ts";
import {
  type Environment,
  environmentOf,
  expectationOf,
  requirementsOf,
  resolveSource,
  type Source,
  type StartOptions,
} from "./environment.ts";
import { Lease, type LeaseOptions } from "./lease.ts";
import { Run } from "./run.ts";
import type { Sandbox } from "./sandbox.ts";

const DEFAULT_PATIENCE_MS = 300_000;
/** An announcement that takes longer to withdraw is left to expire. */
const WITHDRAW_TIMEOUT_MS = 5000;

export interface PoolOptions {
  /** The scheduler's address, or several joined by commas. By default SLOTPOOL_SCHEDULER. */
  url?: string;
  /** By default SLOTPOOL_API_KEY. */
  apiKey?: string;
  /** By default, the key's. */
  tenant?: string;
  /** How long a call keeps trying while the scheduler is away. */
  patienceMs?: number;
}

export interface Submission extends Omit<RunRequest, "groups" | "tenant"> {
  /** The same request under the same id gives the run that it made before. By default, a new one. */
  id?: string;
  /** For each task. By default 1. */
  rollouts?: number;
  /** A group is complete once this many of its rollouts have a reward. */
  keep?: number;
}

export interface AnnounceOptions {
  /** It replaces the announcement of that id. By default the pool's own, which `close` withdraws. */
  id?: string;
  /** How long it lasts. By default 10 minutes, and at most an hour. */
  ttlMs?: number;
}

/** The settings with which the tasks will be submitted. */
export type NextBatch = AnnounceOptions &
  Partial<Pick<Submission, "config" | "rollouts" | "requires">>;

type NextSandboxes = AnnounceOptions & StartOptions & Pick<LeaseOptions, "resources" | "requires">;

type SandboxOptions = StartOptions & Omit<LeaseOptions, "slots" | "expects">;

interface TaskOptions {
  only?: string[];
  /** Leave out the tasks that cannot be run, rather than throw. */
  skipBroken?: boolean;
  signal?: AbortSignal;
}

/** Closing it releases its leases, withdraws its own announcement, and leaves its runs running. */
export class Pool implements AsyncDisposable {
  private readonly scheduler: SchedulerClient;
  private readonly leases: RemotePool;
  private readonly tenant: string | undefined;
  private readonly drops = { count: 0 };
  private ownAnnouncement: string | undefined;

  constructor(options: PoolOptions = {}) {
    const { url = process.env.SLOTPOOL_SCHEDULER, apiKey = apiKeyFrom(process.env) } = options;
    if (!url) {
      throw new SlotpoolError(
        "invalid_config",
        "The scheduler's address is missing. Give `url`, or set SLOTPOOL_SCHEDULER.",
      );
    }
    const { patienceMs = DEFAULT_PATIENCE_MS, tenant } = options;
    this.scheduler = new SchedulerClient({ url, apiKey, patienceMs });
    this.leases = new RemotePool(this.scheduler);
    this.tenant = tenant;
  }

  status(): Promise<PoolStatus> {
    return this.scheduler.status();
  }

  /** Gets all the slots or none. It waits while the pool is full, and throws `never_fits`. */
  lease(options: LeaseOptions = {}): Promise<Lease> {
    return this.acquire(options, false);
  }

  /** Starts a sandbox in a slot of its own, which stopping it gives back. */
  async sandbox(source: Source, options: SandboxOptions = {}): Promise<Sandbox> {
    return (await this.fork(source, 1, options))[0] as Sandbox;
  }

  /** Starts that many, all or none, on any nodes. Their slots go back when all are stopped. */
  async fork(source: Source, count: number, options: SandboxOptions = {}): Promise<Sandbox[]> {
    const { resources, requires, priority, label, signal, onWait, ...start } = options;
    const expects = resolveSource(source, start);
    const wanted = { slots: count, resources, requires, priority, label, signal, onWait, expects };
    const lease = await this.acquire(wanted, true);
    try {
      return await Promise.all(lease.slots.map((slot) => slot.start(expects, { signal })));
    } catch (error) {
      await lease.release();
      throw error;
    }
  }

  snapshots(): Promise<ListedSnapshot[]> {
    return new RemoteSnapshots(this.scheduler).list();
  }

  deleteSnapshot(id: string): Promise<void> {
    return new RemoteSnapshots(this.scheduler).delete(id);
  }

  /** Reads a folder with a Dockerfile or a Compose file. `config` is Harbor's `[environment]`. */
  async uploadEnvironment(
    folder: string,
    config: Extract<TaskImport, { kind: "environment" }>["config"] = {},
    variables?: Variables,
  ): Promise<Environment> {
    const archive = await this.scheduler.blobs.put(await tarOfFolder(folder));
    const [task] = await this.importTasks({ kind: "environment", archive, config }, {});
    return environmentOf(task as Task, variables);
  }

  /** Reads a local task, or a folder of tasks, in any format that `slotpool eval` reads. */
  async uploadTasks(folder: string, options: TaskOptions = {}): Promise<Task[]> {
    const archive = await this.scheduler.blobs.put(await tarOfFolder(folder), options.signal);
    const name = basename(resolve(folder)).replace(/^\.+/, "") || undefined;
    return this.importTasks({ kind: "archive", archive, name, only: options.only }, options);
  }

  /** Reads a dataset that the scheduler has under its DATASET_ROOT, or gets by its label. */
  loadDataset(dataset: string, options: TaskOptions = {}): Promise<Task[]> {
    return this.importTasks({ kind: "dataset", dataset, only: options.only }, options);
  }

  /** Submits a group for each task. */
  async submit(tasks: readonly Task[], submission: Submission): Promise<Run> {
    const { id = randomUUID(), rollouts = 1, keep, ...request } = submission;
    const groups = tasks.map((task) => ({ task, rollouts, keep }));
    await this.scheduler.submitRun(id, { ...request, tenant: this.tenant, groups });
    return this.run(id);
  }

  /** Has nodes prepare images and sandboxes for a batch that will be submitted soon. It is a hint. */
  announce(tasks: readonly Task[], batch: NextBatch = {}): Promise<void> {
    const { id, ttlMs, config, rollouts, requires } = batch;
    const request = { tenant: this.tenant, tasks: [...tasks], config, rollouts, requires, ttlMs };
    return this.scheduler.announceTasks(this.announcementId(id), request);
  }

  /** As `announce`, for what `fork` will be given. With variables, only the image is prepared. */
  announceSandboxes(source: Source, count: number, options: NextSandboxes = {}): Promise<void> {
    const { id, ttlMs, requires, ...start } = options;
    const planned = resolveSource(source, start);
    return this.scheduler.announce(this.announcementId(id), {
      tenant: this.tenant,
      requires: requirementsOf(planned, requires),
      prospects: [{ ...expectationOf(planned), resources: planned.resources ?? {}, count }],
      ttlMs,
    });
  }

  /** Ends an announcement, if it is still there. By default, the pool's own. */
  async withdraw(id = this.ownAnnouncement): Promise<void> {
    if (id !== undefined) await this.scheduler.withdraw(id);
  }

  run(id: string): Run {
    return new Run(this.scheduler, id, this.drops);
  }

  /** Newest first. */
  async runs(page: { offset?: number; limit?: number } = {}): Promise<RunStatus[]> {
    return (await this.scheduler.listRuns(page)).runs;
  }

  async close(): Promise<void> {
    const id = this.ownAnnouncement;
    this.ownAnnouncement = undefined;
    await Promise.all([
      this.leases.close(),
      id && this.scheduler.withdraw(id, AbortSignal.timeout(WITHDRAW_TIMEOUT_MS)).catch(() => {}),
    ]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private announcementId(given: string | undefined): string {
    if (given !== undefined) return given;
    this.ownAnnouncement ??= randomUUID();
    return this.ownAnnouncement;
  }

  private async acquire(options: LeaseOptions, endsWithSandboxes: boolean): Promise<Lease> {
    const { expects, signal, onWait, ...request } = options;
    const planned = expects && resolveSource(expects, { resources: request.resources });
    const needs = planned && {
      resources: planned.resources,
      requires: requirementsOf(planned, request.requires),
      expects: expectationOf(planned),
    };
    const wanted = { ...request, ...needs, tenant: this.tenant };
    return new Lease(await this.leases.acquire(wanted, { signal, onWait }), endsWithSandboxes);
  }

  private async importTasks(
    request: TaskImport,
    { skipBroken, signal }: TaskOptions,
  ): Promise<Task[]> {
    const { tasks, problems } = await this.scheduler.importTasks(request, { signal });
    const [first] = problems;
    if (!first || skipBroken) return tasks;
    throw new SlotpoolError(
      first.error.code,
      `${problems.length} of the tasks cannot be run, such as ${first.name}: ` +
        `${first.error.message} Pass skipBroken to leave them out.`,
    );
  }
}
