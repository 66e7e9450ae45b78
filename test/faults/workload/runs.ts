// Keeps the pool busy with farm runs, and follows each.
import { randomBytes } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { RecordedResult, RunRequest } from "@slotpool/protocol";
import { type Cluster, SLOTS_PER_NODE } from "../cluster/cluster.ts";
import type { History } from "../history.ts";
import { startModel } from "./model.ts";
import { TASKS, uploadTask } from "./tasks.ts";

const ROLLOUTS_PER_GROUP = 2;
const ROLLOUTS_PER_RUN = ROLLOUTS_PER_GROUP * TASKS.length;
/** More than the pool runs at once, so that some always wait. */
const MIN_UNFINISHED = 2 * SLOTS_PER_NODE + 2;
/** The default. */
const MAX_ATTEMPTS = 3;

export class Runs {
  readonly #ids: string[] = [];
  #followed = 0;

  constructor(
    private readonly cluster: Cluster,
    private readonly history: History,
  ) {}

  /** Submits runs until `isEnough` of the rollouts so far, and returns when all have ended. */
  async keepBusy(isEnough: (rollouts: number) => boolean): Promise<void> {
    const requests = await this.#requests();
    const following: Promise<void>[] = [];
    for (let accepted = 0; !isEnough(accepted); await sleep(100)) {
      if (accepted - this.#followed >= MIN_UNFINISHED) continue;
      const number = this.#ids.length;
      const runId = `run-${number}`;
      await this.#submit(runId, requests[number % 2 === 0 ? 0 : 1]);
      accepted += ROLLOUTS_PER_RUN;
      following.push(
        this.#follow(runId, number >> 1).catch((error) =>
          this.history.record({ type: "stuck", message: `Following ${runId} failed: ${error}` }),
        ),
      );
    }
    await Promise.all(following);
  }

  /** Records each run's results as the scheduler now lists them, and as the store has them. */
  async recordKept(): Promise<void> {
    for (const runId of this.#ids) {
      const page = await this.cluster.client(0).results(runId, { cursor: 0, waitMs: 0 });
      const stored = await this.#stored(runId);
      this.history.record({ type: "kept", runId, listed: page.results, stored });
    }
  }

  async #requests(): Promise<[RunRequest, RunRequest]> {
    const client = this.cluster.client(0);
    const tasks = await Promise.all(TASKS.map((known) => uploadTask(known, client)));
    const groups = tasks.map((task) => ({ task, rollouts: ROLLOUTS_PER_GROUP }));
    const modelApiKey = randomBytes(16).toString("hex");
    const model = { url: await startModel(modelApiKey), name: "scripted" };
    const rewardFunction = "task";
    return [
      { groups, tenant: "oracle", config: { agent: { kind: "oracle" }, rewardFunction } },
      {
        groups,
        tenant: "model",
        config: { agent: { kind: "tool-loop", model }, rewardFunction },
        secrets: { modelApiKey },
      },
    ];
  }

  /** Through both schedulers at once. */
  async #submit(runId: string, request: RunRequest): Promise<void> {
    const sinceMs = Date.now();
    const replies = [0, 1].map((first) => this.cluster.client(first).submitRun(runId, request));
    void Promise.allSettled(replies).then((settled) => {
      const effects = settled.map((reply) =>
        reply.status === "fulfilled" ? `${reply.value.total} rollouts` : String(reply.reason),
      );
      this.history.record({ type: "repeat", of: "run", id: runId, sinceMs, effects });
    });
    await Promise.any(replies);
    this.#ids.push(runId);
    const groups = TASKS.map(({ reward, wrecks = false }) => ({
      rollouts: ROLLOUTS_PER_GROUP,
      reward,
      wrecks,
    }));
    this.history.record({ type: "run", runId, maxAttempts: MAX_ATTEMPTS, groups });
  }

  async #follow(runId: string, first: number): Promise<void> {
    let lastReason: string | null | undefined;
    for await (const { results, status } of this.cluster.client(first).follow(runId, {})) {
      for (const recorded of results) this.history.record({ type: "followed", runId, recorded });
      this.#followed += results.length;
      if (status.waiting === 0 || status.waitReason === lastReason) continue;
      lastReason = status.waitReason;
      this.history.record({ type: "wait", id: runId, reason: lastReason });
    }
  }

  async #stored(runId: string): Promise<RecordedResult[]> {
    const folder = join(this.cluster.store.path, "store/records/runs", runId, "results");
    const names = await readdir(folder).catch(() => []);
    return Promise.all(
      names.map(async (name) => JSON.parse(await readFile(join(folder, name), "utf8"))),
    );
  }
}
