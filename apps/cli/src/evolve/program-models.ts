// The `models` that a program method is told of. It calls them itself, so it gets no key, but the
// name of the variable that holds one.
import { type Experiment, expand } from "@slotpool/evolve";
import type { Environment } from "../eval/config/interpolate.ts";
import type { Actor } from "./actors.ts";

export function programModels(
  { config, method, agent, file }: Experiment,
  updater: Actor | undefined,
  env: Environment,
): Record<string, object> {
  const models: Record<string, object> = {};
  for (const [name, entry] of Object.entries(config.baseline.models)) {
    const filled = (text: string | undefined): string | undefined =>
      text && expand(text, env, `baseline.models.${name} in ${file}`);
    models[name] = { ...entry, model: filled(entry.model), api_base: filled(entry.api_base) };
  }
  const loop = updater?.settings.rollout.agent;
  if (!updater || loop?.kind !== "tool-loop") return models;
  const key = updater.settings.secrets.modelApiKey;
  const variables = [method.model?.api_key_env, agent.model?.api_key_env, ...Object.keys(env)];
  models.update_model = {
    model: loop.model.name,
    api_base: loop.model.url,
    api_key_env: variables.find((name) => key && name && env[name]?.trim() === key) ?? null,
    parameters: loop.model.parameters,
    usd_per_million_tokens: updater.prices ?? null,
  };
  return models;
}
