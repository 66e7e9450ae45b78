import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, shellQuote } from "@slotpool/protocol";
import type { Environment } from "./config/interpolate.ts";
import { fileLayer, invalidConfig, type Layer } from "./config/layers.ts";
import { loadConfig } from "./config/load.ts";
import { type EvalConfig, MODEL_KEY, POOL_KEY } from "./config/schema.ts";
import { without } from "./config/tree.ts";
import { CONFIG_FILE, RUN_INFO_FILE, STATE_FILE, TRIALS_FOLDER } from "./results/files.ts";
import { type KeptTrial, rolloutKey } from "./results/output-folder.ts";
import { Row } from "./results/run-info.ts";
import { EvalState, type FarmRun } from "./results/state.ts";

/** What earlier evals leave for this one. */
export interface Earlier {
  /** The rollouts that have a reward, by `rolloutKey`. The first folder to hold one wins. */
  kept: Map<string, KeptTrial>;
  /** The tasks that they were limited to, if all of them were. */
  tasks: string[] | undefined;
  farmRuns: FarmRun[];
  warnings: string[];
}

export async function savedConfigLayer(folder: string): Promise<Layer> {
  const file = join(folder, CONFIG_FILE);
  if (existsSync(file)) return fileLayer(file);
  throw invalidConfig(
    `Cannot resume ${folder}: it has no ${CONFIG_FILE}. Give an eval's output folder, ` +
      "<output_dir>/<experiment_name>/<trial_name>.",
  );
}

export async function readEarlier(
  folders: readonly string[],
  config: EvalConfig,
  env: Environment,
): Promise<Earlier> {
  const kept = new Map<string, KeptTrial>();
  const states: (EvalState | undefined)[] = [];
  const warnings: string[] = [];
  for (const folder of folders) {
    await checkComparable(folder, config, env);
    states.push(await readState(folder));
    for (const trial of await readTrials(folder, warnings)) {
      const key = rolloutKey(trial.row.task_name, trial.row.traj_i);
      if (trial.row.reward !== null && !kept.has(key)) kept.set(key, trial);
    }
    const later = `${resolve(folder)}_resume`;
    if (existsSync(later) && !folders.some((other) => resolve(other) === later)) {
      warnings.push(`${folder} was resumed before. Name ${later} too, to keep what that finished.`);
    }
  }
  const isLimited = states.length > 0 && states.every((state) => state?.tasks);
  const runs = states.flatMap((state) => state?.farm_runs ?? []);
  return {
    kept,
    tasks: isLimited ? [...new Set(states.flatMap((state) => state?.tasks ?? []))] : undefined,
    farmRuns: [...new Map(runs.map((run) => [run.run_id, run])).values()],
    warnings,
  };
}

/** What must be the same for two rollouts to belong in one summary, by dotted key. */
function identityOf({ terminal_env: { agent, model, env } }: EvalConfig): Record<string, unknown> {
  const { stream: _, ...parameters } = model?.model_config_dict ?? {};
  return {
    ...Object.fromEntries(Object.entries(agent).map(([key, value]) => [`agent.${key}`, value])),
    "model.model_type": model?.model_type,
    "model.model_config_dict": parameters,
    "env.reward_fn": env.reward_fn,
  };
}

async function checkComparable(
  folder: string,
  config: EvalConfig,
  env: Environment,
): Promise<void> {
  const saved = await savedConfigLayer(folder);
  // The variables that its keys came from may be unset by now.
  const values = [MODEL_KEY, POOL_KEY].reduce(without, saved.values);
  const before = identityOf(loadConfig([{ ...saved, values }], env).config);
  for (const [key, now] of Object.entries(identityOf(config))) {
    if (isDeepStrictEqual(before[key], now)) continue;
    throw invalidConfig(
      `Cannot resume ${folder}: it ran with terminal_env.${key}=${JSON.stringify(before[key])}, ` +
        `not ${JSON.stringify(now)}, and one summary would mix the two. Keep the old value, or ` +
        "start a new eval.",
    );
  }
}

/** SETA's folders have none. */
async function readState(folder: string): Promise<EvalState | undefined> {
  const file = join(folder, STATE_FILE);
  if (!existsSync(file)) return undefined;
  try {
    return EvalState.parse(JSON.parse(await readFile(file, "utf8")));
  } catch {
    throw invalidConfig(
      `Cannot resume ${folder}: ${file} is damaged, or from a newer slotpool. Upgrade, or ` +
        "remove the file to resume over the whole dataset.",
    );
  }
}

async function readTrials(outputFolder: string, warnings: string[]): Promise<KeptTrial[]> {
  const root = join(outputFolder, TRIALS_FOLDER);
  const trials: KeptTrial[] = [];
  for (const name of existsSync(root) ? (await readdir(root)).sort() : []) {
    const folder = join(root, name);
    const file = join(folder, RUN_INFO_FILE);
    if (!existsSync(file)) continue;
    try {
      const row = Row.safeParse(JSON.parse(await readFile(file, "utf8"))).data;
      if (row === undefined) throw new Error("its fields are not a rollout's");
      trials.push({ row, folder });
    } catch (error) {
      warnings.push(`Cannot read ${file} (${messageOf(error)}), so that rollout runs again.`);
    }
  }
  return trials;
}

export function resumeCommand(folder: string, skipModelCheck: boolean): string {
  const word = /^[\w./@:+,-]+$/.test(folder) ? folder : shellQuote(folder);
  return `slotpool eval --resume ${word}${skipModelCheck ? " --skip-model-check" : ""}`;
}
