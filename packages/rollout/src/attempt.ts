// One attempt at a rollout, stage by stage. Here a failure is found to be ours or the agent's.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import {
  type AgentSummary,
  type BlobSource,
  type Cause,
  DEFAULT_TIME_LIMITS,
  HARNESS_FOLDER,
  hasCause,
  type Limit,
  type RolloutConfig,
  type RolloutResult,
  type RolloutSecrets,
  type Slot,
  SlotpoolError,
  type Stage,
  type Task,
  type TerminationReason,
  type TimeLimits,
} from "@slotpool/protocol";
import { runAgent } from "./agents/run-agent.ts";
import { gradeSandbox } from "./grading/modes.ts";
import { type Grade, gradeVerdict } from "./grading/reward.ts";
import type { NoVerdict, Verdict, VerifierOutcome } from "./grading/verdict.ts";

import type { Observer } from "./observer.ts";
import { into, textFiles } from "./placing.ts";
import { Sandboxes } from "./sandboxes.ts";
import { fillVariables } from "./secrets.ts";
import type { TaskSandbox } from "./task-sandbox.ts";

export interface RolloutOptions {
  rolloutId: string;
  slot: Slot;
  task: Task;
  config: RolloutConfig;
  secrets: RolloutSecrets;
  blobs: BlobSource;
  /** Created if missing. It gets the trajectory and the logs. */
  folder: string;
  /** Abort it with a `SlotpoolError`, which becomes the result's cause. */
  signal: AbortSignal;
  onStage?: (stage: Stage) => void;
  observer?: Observer;
}

const ZERO_REASON_FILE = "zero-reason.txt";
const SETUP_LOG = "setup.log";

const LIMIT_OF_TERMINATION: Partial<Record<TerminationReason, Limit>> = {
  step_timeout: "agent_time",
  max_iteration_reached: "turns",
  max_tokens_exceeded: "tokens",
  max_parse_errors: "parse_errors",
};

/** The agent gets 0 though no verifier said so. */
interface Zero {
  kind: "zero";
  reason: string;
}

export class Attempt {
  stage: Stage = "setup";
  readonly facts: Pick<
    RolloutResult,
    "limitsHit" | "agent" | "timings" | "imageId" | "imageContentId" | "emulated"
  > = {
    limitsHit: [],
    agent: null,
    timings: {},
    imageId: null,
  };
  readonly #sandboxes: Sandboxes;

  constructor(private readonly options: RolloutOptions) {
    const { slot, blobs, signal, folder } = options;
    const [setupMs, setupLog] = [this.#timeLimit("setupMs"), join(folder, SETUP_LOG)];
    const onLimit = (limit: Limit): void => this.#hit(limit);
    this.#sandboxes = new Sandboxes(
      { slot, blobs, signal, setupMs, setupLog, onLimit },
      this.facts,
    );
  }

  /** Throws when the failure is not the agent's. */
  async run(): Promise<Grade> {
    const { box, imageId } = await this.#inStage("setup", () => this.#setUp());
    const outcome =
      (await this.#inStage("agent", () => this.#runAgent(box))) ??
      (await this.#inStage("verify", () => this.#verify(box, imageId)));
    return this.#inStage("reward", () => this.#grade(outcome));
  }

  async close(): Promise<void> {
    // A grade stands even if the node is gone by now: the lease's end removes the sandbox.
    await this.#inStage("close", () => this.#sandboxes.stop().catch(() => {}));
  }

  async #inStage<T>(stage: Stage, work: () => Promise<T>): Promise<T> {
    this.stage = stage;
    this.options.onStage?.(stage);
    const startMs = Date.now();
    try {
      return await work();
    } finally {
      this.facts.timings[stage] = { startMs, endMs: Date.now() };
    }
  }

  #timeLimit(name: keyof TimeLimits): number {
    const { config, task } = this.options;
    return config.timeLimits[name] ?? task.timeLimits[name] ?? DEFAULT_TIME_LIMITS[name];
  }

  #hit(limit: Limit | undefined): void {
    if (limit && !this.facts.limitsHit.includes(limit)) this.facts.limitsHit.push(limit);
  }

  async #setUp(): Promise<{ box: TaskSandbox; imageId: string }> {
    const { config, secrets, folder } = this.options;
    const isOracle = config.agent.kind === "oracle";
    const task = fillVariables(this.options.task, secrets.variables, isOracle);
    try {
      // A verifier's image that cannot be built must not cost an agent's run to find out.
      const [{ id, contentId }] = await Promise.all([
        this.#sandboxes.prepare(task.image),
        task.separateVerifier && this.#sandboxes.prepare(task.separateVerifier.image),
      ]);
      this.facts.imageId = id;
      this.facts.imageContentId = contentId;
      const box = await this.#sandboxes.startAndSetUp(task, id);
      await this.#placeHarness(box);
      await box.enter("agent");
      return { box, imageId: id };
    } catch (error) {
      if (hasCause(error, "stage_timeout")) this.#hit("setup_time");
      if (error instanceof SlotpoolError && error.log) {
        await writeFile(join(folder, SETUP_LOG), error.log);
      }
      throw error;
    }
  }

  async #placeHarness({ sandbox, signal }: TaskSandbox): Promise<void> {
    const { agent } = this.options.config;
    const files = (agent.kind === "tool-loop" && agent.harness?.files) || {};
    if (Object.keys(files).length === 0) return;
    const archive = async (): Promise<Readable> => textFiles(files, 0o755);
    await sandbox.upload("/", async () => into(HARNESS_FOLDER, archive), signal);
  }

  /** Returns nothing while there is still a sandbox to grade. */
  async #runAgent(box: TaskSandbox): Promise<Zero | undefined> {
    const { config, blobs, secrets, rolloutId, folder } = this.options;
    const { summary, error } = await runAgent({
      config: config.agent,
      task: box.task,
      sandbox: box.sandbox,
      signal: box.signal,
      modelApiKey: secrets.modelApiKey,
      observer: this.options.observer,
      timeLimitMs: this.#timeLimit("agentMs"),
      blobs,
      rolloutId,
      folder,
    });
    this.facts.agent = summary;
    this.#hit(LIMIT_OF_TERMINATION[summary.terminationReason]);
    const stopped = summary.terminationReason === "interrupted" || box.signal.aborted;
    if (!stopped || hasCause(error, "sandbox_unusable")) return undefined;

    const end = await box.endedFromInside(error);
    if (!this.#hasActed(summary)) {
      throw new SlotpoolError("setup_failed", `The sandbox ended by itself: ${end.message}`);
    }
    this.facts.agent = { ...summary, terminationReason: "sandbox_ended" };
    return { kind: "zero", reason: `The sandbox ended under the agent: ${end.message}` };
  }

  #hasActed(summary: AgentSummary | null): boolean {
    return this.options.config.agent.kind === "oracle" || (summary?.toolCalls ?? 0) > 0;
  }

  async #verify(box: TaskSandbox, imageId: string): Promise<Verdict | Zero> {
    const outcome = await this.#runVerifier(box, "");
    if (outcome.kind === "timed_out") this.#hit("verifier_time");
    if (outcome.kind === "verdict") return outcome;

    // Either the agent broke the verifier or it is broken anyway. An untouched sandbox tells which.
    const untouched = await this.#sandboxes.startAndSetUp(box.task, imageId);
    const control = await this.#runVerifier(untouched, "-untouched");
    if (control.kind !== "verdict") throw brokenVerifier(outcome, control);
    if (!this.#hasActed(this.facts.agent)) {
      throw new SlotpoolError(
        causeOf(outcome),
        `The verifier ${outcome.reason}, though the agent did nothing and a second run worked.`,
      );
    }
    const reason = `After the agent, the verifier ${outcome.reason}. It works in an untouched sandbox.`;
    return { kind: "zero", reason };
  }

  #runVerifier(box: TaskSandbox, suffix: string): Promise<VerifierOutcome> {
    const { config, folder } = this.options;
    return gradeSandbox(box, {
      mode: config.grading ?? "shared",
      sandboxes: this.#sandboxes,
      timeLimitMs: this.#timeLimit("verifierMs"),
      folder,
      suffix,
    });
  }

  async #grade(outcome: Verdict | Zero): Promise<Grade> {
    const { config, folder } = this.options;
    if (outcome.kind === "verdict") {
      const parallelCalls = this.facts.agent?.maxParallelToolCalls ?? 0;
      return gradeVerdict(outcome, config.rewardFunction, parallelCalls);
    }
    await writeFile(join(folder, ZERO_REASON_FILE), `${outcome.reason}\n`);
    return {
      reward: 0,
      passed: false,
      evaluation: null,
      rewardFile: ZERO_REASON_FILE,
      zeroReason: outcome.reason,
    };
  }
}

function causeOf({ kind }: NoVerdict): Cause {
  return kind === "download_failed" ? "verifier_tools_unavailable" : "verifier_broken";
}

function brokenVerifier(first: NoVerdict, control: NoVerdict): SlotpoolError {
  const again = control.reason === first.reason ? "did the same" : control.reason;
  return new SlotpoolError(
    causeOf(control),
    `The verifier ${first.reason}. In an untouched sandbox it ${again}, so the agent is not to ` +
      "blame. What it printed there is in verifier-untouched/.",
  );
}
