// One attempt at a rollout, step by step and stage by stage.
import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import {
  DEFAULT_TIME_LIMITS,
  HARNESS_FOLDER,
  harnessOf,
  hasCause,
  imagesOf,
  type Limit,
  modelOf,
  type RolloutResult,
  SlotpoolError,
  stepsOf,
  type Task,
  type TerminationReason,
  type TimeLimits,
} from "@slotpool/protocol";
import { runAgent } from "./agents/run-agent.ts";
import { Grading } from "./grading/modes.ts";
import { placeTrajectory } from "./grading/place-trajectory.ts";
import type { Grade } from "./grading/reward.ts";
import type { Verdict, VerifierOutcome } from "./grading/verdict.ts";
import { toolkitOf } from "./installed/programs.ts";
import { Keeper } from "./keeping/keeper.ts";
import { restore } from "./keeping/restore.ts";
import { ModelSession } from "./model/session.ts";
import type { RolloutOptions } from "./options.ts";
import { into, textFiles } from "./placing.ts";
import { applyCustomReward } from "./plugins/custom-reward.ts";
import { Plugins } from "./plugins/plugins.ts";
import { Sandboxes } from "./sandboxes.ts";
import { fillVariables, Redactor } from "./secrets.ts";
import { briefingOf } from "./setup/briefing.ts";
import { Stages } from "./stages.ts";
import {
  blameSetup,
  blameVerifier,
  isSetupFault,
  skipTo,
  type Untouched,
  type Zero,
} from "./steps/blame.ts";
import { addSummaries, fallsShort } from "./steps/combine.ts";
import { gradeSteps } from "./steps/grade-steps.ts";
import { newRun, type StepRun } from "./steps/step-run.ts";
import type { TaskSandbox } from "./task-sandbox.ts";

const SETUP_LOG = "setup.log";

const LIMIT_OF_TERMINATION: Partial<Record<TerminationReason, Limit>> = {
  step_timeout: "agent_time",
  max_iteration_reached: "turns",
  max_tokens_exceeded: "tokens",
  max_parse_errors: "parse_errors",
};

/** Finishes a step's grading. It may stop the agent's sandbox, so it waits until the agent is done. */
type Settle = () => Promise<Verdict | Zero>;

export class Attempt {
  readonly facts: Pick<
    RolloutResult,
    "limitsHit" | "agent" | "timings" | "imageId" | "imageContentId" | "emulated" | "steps"
  > = {
    limitsHit: [],
    agent: null,
    timings: {},
    imageId: null,
  };
  readonly model: ModelSession | undefined;
  readonly keeper: Keeper;
  readonly stages: Stages;
  readonly #sandboxes: Sandboxes;
  readonly #gradings: Grading[] = [];
  #passedSoFar = true;

  constructor(private readonly options: RolloutOptions) {
    const { slot, blobs, signal, folder, config, secrets, rolloutId, policy, task } = options;
    const [setupMs, setupLog] = [this.#timeLimit("setupMs", task), join(folder, SETUP_LOG)];
    const servicesMs = (ownMs: number): number =>
      this.#timeLimit("setupMs", { timeLimits: { setupMs: ownMs } });
    const onLimit = (limit: Limit): void => this.#hit(limit);
    this.#sandboxes = new Sandboxes(
      { slot, blobs, signal, setupMs, servicesMs, setupLog, onLimit },
      this.facts,
    );
    const model = options.regrade ? undefined : modelOf(config.agent);
    this.model =
      model && new ModelSession({ model, apiKey: secrets.modelApiKey, rolloutId, policy });
    this.stages = new Stages(this.facts, options.onStage);
    this.keeper = new Keeper({ slot, config, signal });
  }

  /** Throws when the failure is not the agent's. */
  async run(): Promise<Grade> {
    try {
      const { task, box } = await this.stages.spend("setup", () => this.#setUp());
      const pending: [StepRun, Settle][] = [];
      for (const step of stepsOf(task)) {
        const run = await newRun(step, this.options.folder);
        const { settle, isLast } = await this.#runStep(run, box, () => this.#untouched(task, step));
        pending.push([run, settle]);
        if (isLast) break;
      }
      return await this.#settle(task, pending);
    } finally {
      for (const grading of this.#gradings) await grading.discard();
    }
  }

  async close(): Promise<void> {
    // A grade stands even if the node is gone by now: the lease's end removes the sandbox.
    await this.stages.spend("close", () => this.#sandboxes.stop().catch(() => {}));
  }

  #timeLimit(name: keyof TimeLimits, { timeLimits }: Pick<Task, "timeLimits">): number {
    const { config } = this.options;
    const limitMs = config.timeLimits[name] ?? timeLimits[name] ?? DEFAULT_TIME_LIMITS[name];
    return Math.ceil(limitMs * (config.timeoutMultiplier ?? 1));
  }

  #hit(limit: Limit | undefined): void {
    if (limit && !this.facts.limitsHit.includes(limit)) this.facts.limitsHit.push(limit);
  }

  async #setUp(): Promise<{ task: Task; box: TaskSandbox }> {
    const { config, secrets, folder, regrade, plugins } = this.options;
    await (plugins ?? Plugins.installedIn(undefined)).check(config);
    const withSolution = config.agent.kind === "oracle" && !regrade;
    // With no model, nobody calls the MCP servers, so their keys are not asked for.
    const skipsServers = regrade || ["oracle", "noop"].includes(config.agent.kind);
    const given = skipsServers
      ? { ...this.options.task, mcpServers: undefined }
      : this.options.task;
    const task = fillVariables(given, secrets.variables, withSolution);
    try {
      // A verifier's image that cannot be built must not cost an agent's run to find out.
      const [image] = await Promise.all(
        imagesOf(task).map((each) => this.#sandboxes.prepare(each)),
      );
      this.facts.imageId = image?.id ?? null;
      this.facts.imageContentId = image?.contentId;
      const toolkit = regrade ? undefined : toolkitOf(config.agent);
      const box = await this.#sandboxes.startAndSetUp(task, this.#imageId(), toolkit);
      if (!regrade) await this.#placeHarness(box);
      return { task, box };
    } catch (error) {
      if (hasCause(error, "stage_timeout")) this.#hit("setup_time");
      if (error instanceof SlotpoolError && error.log) {
        await appendFile(join(folder, SETUP_LOG), error.log);
      }
      throw error;
    }
  }

  #imageId(): string {
    const { imageId } = this.facts;
    if (imageId === null) throw new Error("The task's image has not been prepared.");
    return imageId;
  }

  async #placeHarness({ sandbox, signal }: TaskSandbox): Promise<void> {
    const files = harnessOf(this.options.config.agent)?.files ?? {};
    if (Object.keys(files).length === 0) return;
    const archive = async (): Promise<Readable> => textFiles(files, 0o755);
    await sandbox.upload("/", async () => into(HARNESS_FOLDER, archive), signal);
  }

  async #runStep(
    run: StepRun,
    ready: TaskSandbox,
    untouched: () => Promise<Untouched>,
  ): Promise<{ settle: Settle; isLast: boolean }> {
    const { regrade } = this.options;
    let box = ready;
    let instruction: string;
    try {
      instruction = await this.stages.spend("setup", () => this.#begin(run, box), run);
    } catch (error) {
      if (!isSetupFault(error) || this.facts.agent === null) throw error;
      const settle = (): Promise<Zero> =>
        blameSetup(
          error,
          { hasActed: this.#hasActed(), passedSoFar: this.#passedSoFar },
          untouched,
        );
      return { settle: () => this.stages.spend("setup", settle, run), isLast: true };
    }

    if (regrade) {
      box = await restore(ready, regrade, this.#sandboxes);
      this.facts.agent = run.agent = regrade.agent;
    } else {
      const zero = await this.stages.spend(
        "agent",
        () => this.#runAgent(run, box, instruction),
        run,
      );
      if (zero) return { settle: async () => zero, isLast: true };
    }

    const grading = this.#grading(run, "");
    const collect = async (): Promise<VerifierOutcome | undefined> => {
      await this.#placeTrajectory(box, run);
      await this.keeper.beforeGrading(box);
      return grading.begin(box, { isLastStep: this.#isLastStep(run.task) });
    };
    const early = await this.stages.spend("verify", collect, run);
    const settle = async (): Promise<Verdict | Zero> => {
      const outcome = early ?? (await grading.finish());
      if (outcome.kind === "verdict") return outcome;
      if (outcome.kind === "timed_out") this.#hit("verifier_time");
      // Either the agent broke the verifier or it is broken anyway.
      const control = this.#grading(run, "-untouched");
      const { box: clean } = await untouched();
      await this.#placeTrajectory(clean, run);
      const said = await control.begin(clean, { isLastStep: true });
      return blameVerifier(outcome, said ?? (await control.finish()), this.#hasActed());
    };
    const isLast = early && (early.kind !== "verdict" || fallsShort(run.task, early.own.rewards));
    return { settle: () => this.stages.spend("verify", settle, run), isLast: isLast ?? false };
  }

  async #placeTrajectory(box: TaskSandbox, { folder }: StepRun): Promise<void> {
    // The files that are graded again have it already.
    if (this.options.regrade) return;
    await placeTrajectory(box, folder, (text) => new Redactor(this.options.secrets).text(text));
  }

  #isLastStep({ step }: Task): boolean {
    return step?.name === stepsOf(this.options.task).at(-1)?.step?.name;
  }

  /** Makes the sandbox ready for the step's agent, and returns what that is to be told. */
  async #begin({ task }: StepRun, box: TaskSandbox): Promise<string> {
    if (this.facts.agent !== null) await this.#sandboxes.beginStep(box, task);
    return box.beforeAgent(async () => {
      // An installed agent is given the servers and skills in its own way.
      const isTold = this.model !== undefined && this.options.config.agent.kind !== "installed";
      const briefing = isTold ? await briefingOf(task, box.sandbox, box.signal) : "";
      await box.enter("agent");
      return task.instruction + briefing;
    });
  }

  /** Returns nothing while there is still a sandbox to grade. */
  async #runAgent(run: StepRun, box: TaskSandbox, instruction: string): Promise<Zero | undefined> {
    const { config, blobs, rolloutId, observer, plugins } = this.options;
    const { summary, error } = await runAgent({
      config: config.agent,
      task: { ...run.task, instruction },
      sandbox: box.sandbox,
      signal: box.signal,
      model: this.model,
      timeLimitMs: this.#timeLimit("agentMs", run.task),
      folder: run.folder,
      observer,
      plugins,
      blobs,
      rolloutId,
    });
    run.agent = summary;
    const total = addSummaries(this.facts.agent, summary);
    this.facts.agent = total;
    this.#hit(LIMIT_OF_TERMINATION[summary.terminationReason]);
    const stopped = summary.terminationReason === "interrupted" || box.signal.aborted;
    if (!stopped || hasCause(error, "sandbox_unusable")) return undefined;
    // An installed agent that cannot start again has been broken by its own earlier step.
    if (hasCause(error, "setup_failed") && this.#hasActed()) return undefined;

    const end = await box.endedFromInside(error);
    if (!this.#hasActed()) {
      throw new SlotpoolError("setup_failed", `The sandbox ended by itself: ${end.message}`);
    }
    run.agent = { ...summary, terminationReason: "sandbox_ended" };
    this.facts.agent = { ...total, terminationReason: "sandbox_ended" };
    return { kind: "zero", reason: `The sandbox ended under the agent: ${end.message}` };
  }

  #hasActed(): boolean {
    const { kind } = this.options.config.agent;
    const { toolCalls = 0, turns = 0 } = this.facts.agent ?? {};
    // A program in the sandbox may act on a reply that calls no tool.
    return (
      kind === "oracle" || kind === "module" || toolCalls > 0 || (kind === "installed" && turns > 0)
    );
  }

  async #untouched(task: Task, { step }: Task): Promise<Untouched> {
    const steps = stepsOf(task);
    const upTo = steps.slice(0, steps.findIndex((each) => each.step?.name === step?.name) + 1);
    const box = await this.#sandboxes.startAndSetUp(task, this.#imageId());
    return skipTo(box, upTo, (each) => this.#sandboxes.beginStep(box, each));
  }

  #grading({ task, folder }: StepRun, suffix: string): Grading {
    const grading = new Grading({
      mode: this.options.config.grading ?? "shared",
      sandboxes: this.#sandboxes,
      timeLimitMs: this.#timeLimit("verifierMs", task),
      folder,
      suffix,
    });
    this.#gradings.push(grading);
    return grading;
  }

  /** A step that falls short ends the task, even if that is only found out after later ones ran. */
  async #settle(task: Task, pending: readonly [StepRun, Settle][]): Promise<Grade> {
    const outcomes: [StepRun, Verdict | Zero][] = [];
    for (const [run, settle] of pending) {
      const outcome = await settle();
      outcomes.push([run, outcome]);
      if (outcome.kind === "zero" || fallsShort(run.task, outcome.own.rewards)) break;
      this.#passedSoFar &&= outcome.own.reward >= 1;
    }
    return this.stages.spend("reward", async () => {
      const grade = await gradeSteps(task, outcomes, this.options.config, this.facts);
      return applyCustomReward({ ...this.options, agent: this.facts.agent }, grade);
    });
  }
}
