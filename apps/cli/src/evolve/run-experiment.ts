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
  const { isDone } = decideStart(description, experiment, request);
  prepared.warnings.forEach(warn);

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
      if (!isDone) await carryOut(run, prepared, backend, request.checkpoint);
      const figures = writeReports(run);
      print(flags.json, { run_dir: runDir, ...figures }, summaryLines(figures));
      return figures.unscored > 0 ? 1 : 0;
    } catch (error) {
      throw explainWriteFailure(error, runDir);
    } finally {
      await backend?.close();
      unlock?.();
    }
  });
}

async function carryOut(
  run: Run,
  { learning }: Prepared,
  backend: Backend | undefined,
  checkpoint: Checkpoint | undefined,
): Promise<void> {
  const { runDir } = run.journal;
  try {
    if (learning) {
      const services = openServices(learning.updater, backend, runDir, run.signal);
      await train({
        ...run,
        method: learning.method,
        services,
        onPoint: () => void writeReports(run),
      });
    } else if (checkpoint) {
      await evaluate(run, checkpoint);
    }
  } catch (error) {
    const config = shellWord(run.experiment.file);
    const command = learning
      ? `train ${config} --resume`
      : `eval ${config} --checkpoint ${shellWord(checkpoint?.folder ?? "")}`;
    say(
      `What is finished is kept. To go on: slotpool evolve ${command} --run-dir ${shellWord(runDir)}`,
    );
    throw error;
  }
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

function summaryLines({ gains, unscored, report }: Figures): string[] {
  const signed = (value: number): string => `${value > 0 ? "+" : ""}${value.toFixed(3)}`;
  return [
    ...Object.entries(gains.final).map(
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
