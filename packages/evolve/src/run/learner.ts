// Drives a method, and keeps a copy of its state after each update. A kill in mid-update leaves
// the working folder half changed, so a resumed run starts from that copy.
import { existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import type { Experiment } from "../experiment/experiment.ts";
import { check } from "../experiment/input.ts";
import { fileName, folderDigest, replaceFolder } from "../files.ts";
import { harnessFolder, readHarness } from "../harness.ts";
import { MeteredServices } from "../methods/metered-services.ts";
import {
  type Batch,
  type Method,
  type MethodContext,
  type Services,
  UpdateResult,
  type UpdateSummary,
} from "../methods/method.ts";
import { type Journal, journalFolder, type StateMark } from "./journal.ts";

export const snapshotFolder = (runDir: string, updates: number): string =>
  join(journalFolder(runDir), "state", String(updates));

export class Learner {
  readonly #context: MethodContext;
  #isLoaded = false;

  constructor(
    private readonly method: Method,
    private readonly experiment: Experiment,
    private readonly journal: Journal,
    private readonly services: Services,
    signal: AbortSignal,
  ) {
    const stateDir = join(journal.runDir, "agent_state", fileName(experiment.method.name));
    const { config } = experiment.config.baseline;
    this.#context = { stateDir, harnessDir: harnessFolder(stateDir), config, signal };
  }

  async initialize(): Promise<StateMark> {
    const { stateDir, harnessDir } = this.#context;
    const { firstState } = this.experiment;
    rmSync(stateDir, { recursive: true, force: true });
    if (firstState && existsSync(firstState)) replaceFolder(firstState, stateDir);
    mkdirSync(harnessDir, { recursive: true });
    await this.#call("initialize", () => this.method.initialize?.(this.#context));
    this.#isLoaded = true;
    return this.#snapshot(0);
  }

  /** Brings the working folder, and the method, to a saved state. */
  async restore({ updates }: StateMark): Promise<void> {
    if (this.#isLoaded) return;
    replaceFolder(snapshotFolder(this.journal.runDir, updates), this.#context.stateDir);
    mkdirSync(this.#context.harnessDir, { recursive: true });
    await this.#call("load", () => this.method.load?.(this.#context));
    this.#isLoaded = true;
  }

  async update(
    batch: Batch,
    before: StateMark,
  ): Promise<{ state: StateMark; summary: UpdateSummary }> {
    await this.restore(before);
    const name = `update_${String(batch.update_index).padStart(4, "0")}`;
    const metered = new MeteredServices(
      this.services,
      name,
      join(this.journal.runDir, "updates", name),
    );
    const context = { ...this.#context, chat: metered.chat, edit: metered.edit };
    const given = await this.#call("update", () => this.method.update(batch, context));
    const result = check(UpdateResult, given ?? {}, "what the method's update returned");
    const state = await this.#snapshot(batch.update_index);
    const changed =
      result.changed ?? JSON.stringify(state.harness) !== JSON.stringify(before.harness);
    const cost = metered.costWith(result.logs.cost);
    const summary: UpdateSummary = {
      ...result,
      type: "baseline_update",
      update_index: batch.update_index,
      changed,
      status: result.status ?? (changed ? "updated" : "unchanged"),
      logs: Object.keys(cost).length > 0 ? { ...result.logs, cost } : result.logs,
      num_records: batch.trajectories.length,
    };
    return { state, summary };
  }

  /** Called once a newer state is in the journal. */
  dropStatesBefore({ updates }: StateMark): void {
    const parent = dirname(snapshotFolder(this.journal.runDir, updates));
    for (const name of readdirSync(parent).filter((each) => Number(each) < updates)) {
      rmSync(join(parent, name), { recursive: true, force: true });
    }
  }

  async #snapshot(updates: number): Promise<StateMark> {
    const harness = await this.#call("save", async () => {
      await this.method.save?.(this.#context);
      return readHarness(this.#context.harnessDir);
    });
    const folder = snapshotFolder(this.journal.runDir, updates);
    replaceFolder(this.#context.stateDir, folder);
    return { updates, digest: folderDigest(folder), harness };
  }

  async #call<T>(name: string, work: () => T | Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      this.#context.signal.throwIfAborted();
      const isOurs = error instanceof SlotpoolError;
      const why =
        !isOurs && error instanceof Error
          ? error.stack?.split("\n", 3).join("\n")
          : messageOf(error);
      throw new SlotpoolError(
        isOurs ? error.code : "invalid_config",
        `The method ${this.experiment.method.name} failed to ${name}: ${why}`,
        { cause: error },
      );
    }
  }
}
