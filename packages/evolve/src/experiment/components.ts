// What SEAGym's class paths and backends stand for here. Nothing else is imported or run.
import { dirname } from "node:path";
import { z } from "zod";
import type { Component, ExperimentConfig, ModelEntry } from "./config.ts";
import { atLeast, check, invalid } from "./input.ts";
import { resolvePath, type Variables } from "./paths.ts";

const METHOD_CLASSES = {
  StaticBaseline: "static",
  ACEBaseline: "ace",
  TFGRPOBaseline: "tf-grpo",
  AHEBaseline: "ahe",
} as const;
export type BuiltInMethod = (typeof METHOD_CLASSES)[keyof typeof METHOD_CLASSES];

export type MethodChoice = { name: string; model: ModelEntry | undefined } & (
  | { kind: BuiltInMethod }
  | { kind: "module"; path: string }
  | { kind: "program"; command: string[] }
);

export interface AgentChoice {
  /** What the records call it. */
  id: string;
  kind: "oracle" | "noop" | "train_agent";
  model: ModelEntry | undefined;
  maxTurns: number | undefined;
  attempts: number;
  attemptModes: string[];
}

export type Runtime = "deterministic" | "docker" | "remote_docker" | "farm";

const OWN_AGENT = "slotpool";
const MODES = ["train", "validation", "replay", "final", "final_baseline", "checkpoint_eval"];
const AGENT_CLASSES = ["HarborRolloutAgent", "AHENexAURolloutAgent"];

/** SEAGym exports each class from several modules, and takes a dot for the colon. */
const seagymClass = (path: string): string => /^seagym(?:\.\w+)*[.:](\w+)$/.exec(path)?.[1] ?? "";

function modelOf(
  { config, models }: Component,
  refKey: string,
  role: string,
): ModelEntry | undefined {
  const ref = String(config[refKey] ?? role);
  if (config[refKey] !== undefined && !Object.hasOwn(models, ref) && ref !== role) {
    throw invalid(`config.${refKey} names the model ${ref}, which is not under models. Add it.`);
  }
  const entry = models[ref];
  if (typeof config.model !== "string" || config.model === "") return entry;
  const unset = { provider: undefined, api_base: undefined, api_key_env: undefined };
  return { ...unset, ...entry, model: config.model };
}

export function chooseMethod(
  { baseline }: ExperimentConfig,
  file: string,
  env: Variables,
): MethodChoice {
  const { class_path: classPath, module, command } = baseline;
  const common = {
    name: baseline.name ?? baseline.id ?? "baseline",
    model: modelOf(baseline, "update_model_ref", "update_model"),
  };
  if ([classPath, module, command].filter(Boolean).length !== 1) {
    throw invalid(`baseline in ${file} needs exactly one of class_path, module and command.`);
  }
  if (command) return { ...common, kind: "program", command };
  if (module) {
    const path = resolvePath(module, dirname(file), env, `baseline.module in ${file}`);
    return { ...common, kind: "module", path };
  }
  const [, kind] =
    Object.entries(METHOD_CLASSES).find(([name]) => name === seagymClass(classPath ?? "")) ?? [];
  if (kind) return { ...common, kind };
  throw invalid(
    `baseline.class_path in ${file} is ${classPath}, which slotpool does not have. Use ` +
      "seagym.baselines.static:StaticBaseline, seagym.baselines.ace:ACEBaseline, " +
      "seagym.baselines.tf_grpo:TFGRPOBaseline or seagym.baselines.ahe:AHEBaseline, or give " +
      "your own method as baseline.module or baseline.command.",
  );
}

const AgentOptions = z.object({
  agent: z.string().optional(),
  import_path: z.string().nullish(),
  kwargs: z.record(z.string(), z.unknown()).nullish(),
  max_iterations: atLeast(1).nullish(),
  n_attempts: atLeast(1).default(1),
  attempt_modes: z.union([z.string(), z.array(z.string())]).default("train"),
});

export function chooseAgent(
  { rollout_agent: agent, backend }: ExperimentConfig,
  file: string,
  warnings: string[],
): AgentChoice {
  if (agent.class_path && !AGENT_CLASSES.includes(seagymClass(agent.class_path))) {
    throw invalid(
      `rollout_agent.class_path in ${file} is ${agent.class_path}, which slotpool does not have. ` +
        "Leave it out, or use seagym.rollout_agents.harbor:HarborRolloutAgent.",
    );
  }
  const options = check(AgentOptions, agent.config, `rollout_agent.config in ${file}`);
  if (options.import_path && !seagymClass(options.import_path)) {
    throw invalid(
      `rollout_agent.config.import_path in ${file} is ${options.import_path}, a Python agent that ` +
        "slotpool cannot run. Leave it out to use slotpool's agent.",
    );
  }
  const isReal = backend.name !== "deterministic";
  const named = options.agent ?? agent.name ?? agent.id ?? (isReal ? OWN_AGENT : "rollout-agent");
  const kind = named === "oracle" ? "oracle" : /^noo?p$/.test(named) ? "noop" : "train_agent";
  const isReplaced = isReal && kind === "train_agent" && named !== OWN_AGENT;
  if (isReplaced) {
    warnings.push(
      `slotpool's own agent runs in place of ${named}, so scores will differ from that agent's. ` +
        `The records call it ${OWN_AGENT}.`,
    );
  }
  if (isReal && Object.keys(options.kwargs ?? {}).length > 0) {
    warnings.push("rollout_agent.config.kwargs has no effect: set terminal_env.agent instead.");
  }
  const attemptModes = [options.attempt_modes].flat();
  for (const mode of attemptModes.filter((each) => !MODES.includes(each))) {
    warnings.push(
      `rollout_agent.config.attempt_modes has ${mode}, which is no mode. Use ${MODES.join(", ")}.`,
    );
  }
  return {
    id: isReplaced ? OWN_AGENT : named,
    kind,
    model: modelOf(agent, "model_ref", "rollout_model"),
    maxTurns: options.max_iterations ?? undefined,
    // SEAGym's deterministic backend answers once for each task.
    attempts: isReal ? options.n_attempts : 1,
    attemptModes,
  };
}

export function chooseRuntime(
  { backend }: ExperimentConfig,
  file: string,
  warnings: string[],
): Runtime {
  const { name, env, environment_import_path: importPath } = backend;
  if (name === "deterministic") return name;
  if (name !== "harbor") {
    throw invalid(`backend.name in ${file} is ${name}. Use harbor or deterministic.`);
  }
  if (importPath && seagymClass(importPath) !== "E2BOneHourEnvironment") {
    throw invalid(
      `backend.environment_import_path in ${file} is ${importPath}, which slotpool cannot load. ` +
        "Leave it out.",
    );
  }
  for (const key of ["environment_kwargs", "extra_args"] as const) {
    if (Object.keys(backend[key] ?? {}).length === 0) continue;
    warnings.push(`backend.${key} has no effect: Harbor is not run.`);
  }
  if (env === "docker" || env === "remote_docker" || env === "farm") return env;
  if (env !== "e2b") {
    throw invalid(`backend.env in ${file} is ${env}. Use docker, remote_docker or farm.`);
  }
  warnings.push("backend.env e2b stands for docker here. --runtime chooses another.");
  return "docker";
}
