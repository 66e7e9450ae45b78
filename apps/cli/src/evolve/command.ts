import { Command, Option } from "commander";
import { wholeNumber } from "../options.ts";
import type { Placement } from "./actors.ts";
import type { RunFlags } from "./run-experiment.ts";

const CONFIG = ["<config>", "the experiment's JSON file"] as const;
const RUNTIMES = ["docker", "remote_docker", "farm"];

const HELP = `
Examples:
  slotpool evolve train experiment.json --run-dir runs/first
  slotpool evolve train experiment.json --run-dir runs/first --resume
  slotpool evolve eval experiment.json --checkpoint runs/first/checkpoints/epoch_0001
  slotpool evolve inspect config experiment.json

Exit codes:
  0    every rollout has a score, however low
  1    a rollout has none, or a check failed
  2    bad input, or the run could not go on
  130  interrupted`;

export function evolveCommand(): Command {
  return new Command("evolve")
    .description("Improve an agent's harness from its own rollouts, and measure what that did")
    .addCommand(trainCommand())
    .addCommand(evalCommand())
    .addCommand(inspectCommand())
    .addHelpText("after", HELP);
}

function withPlacement(command: Command): Command {
  return command
    .addOption(
      new Option("--runtime <name>", "where rollouts run, instead of backend.env").choices(
        RUNTIMES,
      ),
    )
    .option("--scheduler <urls>", "the pool's address, instead of the config's");
}

function withRunFlags(command: Command): Command {
  command
    .argument(...CONFIG)
    .option("--run-dir <folder>", "the run's folder; by default, a new one in --output-dir")
    .option("--output-dir <folder>", "where a new run's folder is made", "results/runs")
    .option("--run-name <name>", "ends a new folder's name, instead of experiment_id")
    .option("--overwrite", "replace the run in --run-dir");
  return withPlacement(command)
    .option(
      "--concurrency <count>",
      "rollouts at a time, instead of backend.n_concurrent",
      wholeNumber(1, 100_000),
    )
    .option("--allow-unscored", "go on even when most of a step's rollouts cannot be run")
    .option(
      "--skip-model-check",
      "do not call the models first, as when only runners can reach them",
    )
    .option("--json", "print the metrics and gains alone on stdout, as JSON");
}

async function run(kind: "train" | "eval", file: string, flags: RunFlags): Promise<void> {
  const { runExperiment } = await import("./run-experiment.ts");
  process.exitCode = await runExperiment(kind, file, flags);
}

function trainCommand(): Command {
  return withRunFlags(
    new Command("train").description("Run an experiment: train, validate, and test"),
  )
    .addOption(
      new Option("--resume", "go on with the run in --run-dir").conflicts([
        "overwrite",
        "resumeFromCheckpoint",
      ]),
    )
    .option(
      "--resume-from-checkpoint <checkpoint>",
      "go on from a checkpoint's path, in a new folder",
    )
    .action((file: string, flags: RunFlags & { resumeFromCheckpoint?: string }) =>
      run("train", file, { ...flags, checkpoint: flags.resumeFromCheckpoint }),
    );
}

function evalCommand(): Command {
  const command = new Command("eval")
    .description("Run the final views with a checkpoint's harness")
    .requiredOption("--checkpoint <checkpoint>", "a path, or an id or latest in --run-dir");
  return withRunFlags(command).action((file: string, flags: RunFlags) => run("eval", file, flags));
}

function inspectCommand(): Command {
  const load = (): Promise<typeof import("./inspect.ts")> => import("./inspect.ts");
  const inspect = new Command("inspect").description("Print facts as JSON, and change nothing");
  inspect
    .command("config")
    .description("Check an experiment, and print its batches and views")
    .argument(...CONFIG)
    .action(async (file: string) => (await load()).showConfig(file));
  inspect
    .command("run")
    .description("Print how far a run is, and check its checkpoints")
    .argument("<folder>", "the run's folder")
    .action(async (folder: string) => (await load()).showRun(folder));
  inspect
    .command("env")
    .description("Print where the anchors point")
    .action(async () => (await load()).showEnv());
  withPlacement(inspect.command("runtime"))
    .description("Check an experiment's tasks, models, and engine or pool")
    .argument(...CONFIG)
    .option("--canary", "also run one task's reference solution")
    .action(async (file: string, flags: Placement & { canary?: boolean }) => {
      process.exitCode = await (await load()).showRuntime(file, flags);
    });
  return inspect;
}
