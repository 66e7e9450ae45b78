import { mkdirSync } from "node:fs";
import { join } from "node:path";
import {
  type Checkpoint,
  decideStart,
  describeRun,
  deterministicEnvironment,
  evaluate,
  type Figures,
  fileName,
  findCheckpoint,
  LOCK_FILE,
  openRun,
  type Point,
  type Run,
  type StartRequest,
  train,
  writeReports,
} from "@slotpool/evolve";
import { lockFolder } from "@slotpool/node";
import type { Backend } from "../eval/backends/backend.ts";
import { invalidConfig } from "../eval/config/layers.ts";
import { explainWriteFailure } from "../eval/results/fill.ts";
import { interruptibly } from "../terminal/interrupt.ts";
import { print } from "../terminal/print.ts";
import { counted, shellWord } from "../terminal/words.ts";
import type { Placement } from "./actors.ts";
import { checkActor, connect, say, warn } from "./connect.ts";
import { poolEnvironment } from "./pool-environment.ts";
import { loadDotEnv, outsideIdentity, type Prepared, prepare, userPath } from "./prepare.ts";
import { openServices } from "./services.ts";

export interface RunFlags extends Placement {
  runDir?: string;
  outputDir: string;
  runName?: string;
  overwrite?: boolean;
  resume?: boolean;
  /** What a training goes on from, or an eval assesses. */
  checkpoint?: string;
  allowUnscored?: boolean;
  skipModelCheck?: boolean;
  json?: boolean;
}

/** Runs `train` or `eval`, and returns its exit code. */
export async function runExperiment(
  kind: "train" | "eval",
  file: string,
  flags: RunFlags,
): Promise<number> {
  loadDotEnv();
  if (flags.resume && flags.runDir === undefined)
    throw invalidConfig("--resume needs --run-dir, the folder of the run.");
  const prepared = await prepare(file, kind, flags);
  const { experiment, plan, real, learning } = prepared;
  if (kind === "eval" && Object.values(plan.views.final).flat().length === 0) {
    throw invalidConfig(
      `${experiment.file} has no final view to assess. Add one to evaluation_strategy.final_test_views.`,
    );
  }
  const request = requestOf(flags, plan.experiment_id);
  const { runDir } = request;
  const description = describeRun(kind, experiment, plan, outsideIdentity(prepared));
  const { isDone, startsAnew } = decideStart(description, experiment, request);
  prepared.warnings.forEach(warn);
  if (startsAnew) {
    warn(
      `${runDir} holds no run yet, so this one starts from the beginning. If it was to start ` +
        "from a checkpoint, give --resume-from-checkpoint again, with --overwrite.",
    );
  }

  return interruptibly(async (signal) => {
    signal.addEventListener("abort", () =>
      say("Stopping and cleaning up. Press Ctrl-C again to exit at once."),
    );
    let backend: Backend | undefined;
    let unlock: (() => void) | undefined;
    try {
      if (!isDone) {
        for (const actor of flags.skipModelCheck ? [] : [real?.agent, learning?.updater]) {
          if (actor) await checkActor(actor, signal);
        }
        backend = real && (await connect(real.agent, signal));
      }
      mkdirSync(runDir, { recursive: true });
      const refusal = `Another process is writing to ${runDir}. Wait for it, or stop it.`;
      unlock = await lockFolder(runDir, { name: LOCK_FILE, refusal });
      // Another process may have had the folder since it was looked at.
      const journal = openRun(decideStart(description, experiment, request), experiment, plan);
      const allowUnscored = flags.allowUnscored ?? false;
      const environment =
        real && backend
          ? poolEnvironment({ ...real, backend, runDir, allowUnscored, signal })
          : deterministicEnvironment(experiment.agent.id);
      const run: Run = { experiment, plan, journal, environment, signal, say };
      say(
        isDone
          ? "This run has finished already."
          : `Running on ${backend?.description ?? "the deterministic backend"}, into ${runDir}`,
      );
      const work = isDone ? undefined : carryOut(run, prepared, backend, request.checkpoint);
      const assessed = await work?.catch((error: unknown) => {
        say(`What is finished is kept. To go on: ${resumeCommand(kind, file, request, flags)}`);
        throw error;
      });
      const figures = writeReports(run);
      const value = { run_dir: runDir, ...figures, evaluations: assessed?.evaluations };
      print(flags.json, value, summaryLines(figures, assessed));
      return figures.unscored > 0 ? 1 : 0;
    } catch (error) {
      throw explainWriteFailure(error, runDir);
    } finally {
      await backend?.close();
      unlock?.();
    }
  });
}

/** Gives an eval's point. */
async function carryOut(
  run: Run,
  { learning }: Prepared,
  backend: Backend | undefined,
  checkpoint: Checkpoint | undefined,
): Promise<Point | undefined> {
  if (!learning) return checkpoint && evaluate(run, checkpoint);
  const services = openServices(learning.updater, backend, run.journal.runDir, run.signal);
  await train({ ...run, method: learning.method, services, onPoint: () => void writeReports(run) });
  return undefined;
}

function resumeCommand(
  kind: "train" | "eval",
  file: string,
  { runDir, checkpoint }: StartRequest,
  flags: RunFlags,
): string {
  const { runtime, scheduler, concurrency } = flags;
  const valued = Object.entries({
    checkpoint: kind === "eval" && checkpoint?.folder,
    runtime,
    scheduler,
    concurrency,
  });
  const switches = Object.entries({
    resume: kind === "train",
    "skip-model-check": flags.skipModelCheck,
    "allow-unscored": flags.allowUnscored,
  });
  const words = [
    ...["slotpool", "evolve", kind, file, "--run-dir", runDir],
    ...valued.flatMap(([name, value]) => (value ? [`--${name}`, String(value)] : [])),
    ...switches.flatMap(([name, isOn]) => (isOn ? `--${name}` : [])),
  ];
  return words.map(shellWord).join(" ");
}

function requestOf(flags: RunFlags, experimentId: string): StartRequest {
  const given = flags.runDir === undefined ? undefined : userPath(flags.runDir, "--run-dir");
  const now = new Date();
  const local = new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString();
  const stamp = local.slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  const name = flags.checkpoint?.includes("/")
    ? userPath(flags.checkpoint, "The checkpoint's path")
    : flags.checkpoint;
  return {
    runDir:
      given ??
      join(
        userPath(flags.outputDir, "--output-dir"),
        `${stamp}_${fileName(flags.runName ?? experimentId)}`,
      ),
    resume: flags.resume,
    overwrite: flags.overwrite,
    checkpoint: name === undefined ? undefined : findCheckpoint(name, given),
  };
}

function summaryLines({ gains, unscored, report }: Figures, assessed: Point | undefined): string[] {
  const signed = (value: number): string => `${value > 0 ? "+" : ""}${value.toFixed(3)}`;
  return [
    ...Object.entries(assessed?.evaluations ?? {}).map(
      ([view, { score, num_tasks }]) =>
        `${view}: ${score?.toFixed(3) ?? "no score"} (${counted(num_tasks, "task")})`,
    ),
    ...Object.entries(assessed ? {} : gains.final).map(
      ([view, { before, after, gain, low, high, tasks }]) =>
        `${view}: ${before.toFixed(3)} to ${after.toFixed(3)}, a gain of ${signed(gain)} ` +
        `(95% interval ${signed(low)} to ${signed(high)}, ${counted(tasks, "task")})`,
    ),
    ...(unscored > 0
      ? [
          `${counted(unscored, "rollout")} got no score, through no fault of the agent's: see failures.md.`,
        ]
      : []),
    `Report: ${report}`,
  ];
}
