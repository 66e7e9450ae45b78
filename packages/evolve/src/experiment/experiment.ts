import { statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { chooseMetrics, type MetricName } from "../metrics/metrics.ts";
import { parsePython, stableHash } from "../python/values.ts";
import {
  type AgentChoice,
  chooseAgent,
  chooseMethod,
  chooseRuntime,
  type MethodChoice,
  type Runtime,
} from "./components.ts";
import { ExperimentConfig } from "./config.ts";
import { check, invalid, readJson } from "./input.ts";
import { resolvePath, type Variables } from "./paths.ts";
import { loadSplit, type SplitManifest } from "./split.ts";
import { TaskIndex } from "./task-index.ts";
import { unreadKeys } from "./unread-keys.ts";

/** A config with all that it names, read and checked. */
export interface Experiment {
  file: string;
  /** The config as it is written. */
  text: string;
  runId: string;
  config: ExperimentConfig;
  index: TaskIndex;
  split: SplitManifest;
  method: MethodChoice;
  agent: AgentChoice;
  runtime: Runtime;
  metrics: MetricName[];
  batchPlanPath: string | undefined;
  /** A folder whose content, if it exists, is the method's state before `initialize`. */
  firstState: string | undefined;
  warnings: string[];
}

export function loadExperiment(path: string, env: Variables): Experiment {
  const file = resolve(path);
  const { text, value } = readJson(file, "the experiment config");
  const config = check(ExperimentConfig, value, file);
  const locate = (key: string, written: string): string =>
    resolvePath(written, dirname(file), env, `${key} in ${file}`);
  const warnings = unreadKeys(value, config).map(
    (key) => `${key} has no effect. Check its spelling.`,
  );
  const choices = {
    runtime: chooseRuntime(config, file, warnings),
    method: chooseMethod(config, file, env),
    agent: chooseAgent(config, file, warnings),
    metrics: chooseMetrics(config.metrics, file),
  };
  const index = TaskIndex.load(locate("task_dataset.path", config.task_dataset.path), env);
  const planPath = config.dataloader.batch_plan_path;
  const statePath = config.baseline.state.local_dir;
  const firstState = statePath && locate("baseline.state.local_dir", statePath);
  if (firstState) checkFirstState(firstState, warnings);
  return {
    file,
    text,
    runId: `${config.experiment_id}-${stableHash(parsePython(text))}`,
    config,
    index,
    split: loadSplit(locate("split_manifest.path", config.split_manifest.path), index),
    ...choices,
    batchPlanPath: planPath && locate("dataloader.batch_plan_path", planPath),
    firstState,
    warnings,
  };
}

/** SEAGym's configs name a folder that it would make, so a missing one is not refused. */
function checkFirstState(path: string, warnings: string[]): void {
  const found = statSync(path, { throwIfNoEntry: false });
  if (found?.isDirectory()) return;
  const what = `baseline.state.local_dir is ${path}`;
  if (found) throw invalid(`${what}, which is a file. Give a folder.`);
  warnings.push(`${what}, which does not exist, so a new run starts with an empty state.`);
}
