// The settings of an experiment's two actors: the agent, and the update model.
import type { Experiment, ModelEntry } from "@slotpool/evolve";
import type { Environment } from "../eval/config/interpolate.ts";
import { invalidConfig, type Layer, textLayer } from "../eval/config/layers.ts";
import { type LoadedConfig, loadConfig, unsavedKeys } from "../eval/config/load.ts";
import { MODEL } from "../eval/config/schema.ts";
import { resolveSettings, type Settings } from "../eval/config/settings.ts";
import { nest, type Tree, valueAt } from "../eval/config/tree.ts";
import { modelSection, namesServer } from "./model-entry.ts";

export interface Actor {
  loaded: LoadedConfig;
  settings: Settings;
  prices: ModelEntry["usd_per_million_tokens"];
}

/** Where rollouts run. It is no part of the experiment, so a resume may change it. */
export interface Placement {
  runtime?: "docker" | "remote_docker" | "farm";
  scheduler?: string;
  concurrency?: number;
}

const SERVER_KEYS = ["model_platform", "url", "api_key"];

export function agentActor(experiment: Experiment, placement: Placement, env: Environment): Actor {
  return actorOf(agentLayers(experiment, placement, env), experiment.agent.model, env);
}

/** It is the agent's model but for what its own entry says. Undefined if neither names one. */
export function updateActor(
  experiment: Experiment,
  placement: Placement,
  env: Environment,
): Actor | undefined {
  const { method, agent, config, file } = experiment;
  const where = `baseline.models in ${file}`;
  const hasAgentModel = agent.model !== undefined || config.terminal_env.model != null;
  if (!method.model && !hasAgentModel) return undefined;
  const isElsewhere = method.model !== undefined && namesServer(method.model);
  const layers = [
    ...agentLayers(
      isElsewhere ? { ...experiment, agent: { ...agent, model: undefined } } : experiment,
      placement,
      env,
    ),
    layerOf(where, { agent: { agent: "train_agent" } }),
    // The key of one server must not be sent to another.
    ...(isElsewhere ? SERVER_KEYS : []).map((key) => ({
      origin: where,
      values: {},
      removes: [...MODEL, key],
    })),
  ];
  if (method.model)
    layers.push(layerOf(where, { model: modelSection(method.model, hasAgentModel, env, where) }));
  return actorOf(layers, method.model ?? agent.model, env);
}

/** `shipped` keeps a value that has no effect from being warned of. */
const layerOf = (origin: string, terminalEnv: Tree): Layer => ({
  origin,
  values: { terminal_env: JSON.parse(JSON.stringify(terminalEnv)) },
  shipped: true,
});

function agentLayers(
  { config, agent, runtime, file }: Experiment,
  placement: Placement,
  env: Environment,
): Layer[] {
  const { backend, terminal_env: own } = config;
  const where = `rollout_agent.models in ${file}`;
  const isServerKnown = ["url", "model_platform"].some((key) => valueAt(own, ["model", key]));
  const derived = layerOf(file, {
    model: agent.model && modelSection(agent.model, isServerKnown, env, where),
    agent: { agent: agent.kind, max_iteration: agent.maxTurns },
    runtime: {
      env_type: runtime === "deterministic" ? undefined : runtime,
      scheduler_url: env.SLOTPOOL_SCHEDULER || undefined,
    },
    env: {
      reward_fn: "task",
      task_timeouts: {
        agent_astep: backend.agent_override_timeout_sec ?? undefined,
        _evaluate_completion_sync: backend.verifier_override_timeout_sec ?? undefined,
      },
    },
  });
  const workers = placement.concurrency ?? backend.n_concurrent ?? null;
  return [
    derived,
    { origin: file, values: nest(["workers"], workers) },
    textLayer(JSON.stringify({ terminal_env: own }), file),
    layerOf("the command's flags", {
      runtime: { env_type: placement.runtime, scheduler_url: placement.scheduler },
    }),
  ];
}

function actorOf(layers: Layer[], entry: ModelEntry | undefined, env: Environment): Actor {
  const loaded = loadConfig(layers, env);
  const [written] = unsavedKeys(loaded);
  if (written !== undefined) {
    throw invalidConfig(
      `${loaded.locate(written)} holds a key, and the config is copied into the run. Put the key in ` +
        `a variable, and write \${oc.env:NAME} there.`,
    );
  }
  return { loaded, settings: resolveSettings(loaded, env), prices: entry?.usd_per_million_tokens };
}
