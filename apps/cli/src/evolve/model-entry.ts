// SEAGym's description of a model, in the terms of an eval's `terminal_env.model`.
import { expand, type ModelEntry } from "@slotpool/evolve";
import { type Environment, escapeInterpolation } from "../eval/config/interpolate.ts";
import { invalidConfig } from "../eval/config/layers.ts";
import type { Tree } from "../eval/config/tree.ts";

const COMPATIBLE = "openai-compatible-model";
const DEEPSEEK = { url: "https://api.deepseek.com/v1", keyVariable: "DEEPSEEK_API_KEY" };

/** Under the provider `harbor`, the name's prefix tells whose model it is. */
const providerOf = ({ provider }: ModelEntry): string | undefined =>
  provider === "harbor" ? undefined : provider?.toLowerCase().replace(/^openai[-_]chat$/, "openai");

export const namesServer = (entry: ModelEntry): boolean =>
  Boolean(entry.api_base ?? providerOf(entry));

/** With `isServerKnown`, an entry that names no server changes only the model's name and key. */
export function modelSection(
  entry: ModelEntry,
  isServerKnown: boolean,
  env: Environment,
  where: string,
): Tree {
  const name = expand(entry.model ?? "", env, where);
  const base = entry.api_base && expand(entry.api_base, env, where);
  const [, prefix, bare = name] = /^([\w-]+)\/(.+)$/.exec(name) ?? [];
  const given = providerOf(entry)?.replace(/^openai[-_]compatible$/, COMPATIBLE);
  const platform = given ?? (base ? COMPATIBLE : isServerKnown ? undefined : (prefix ?? "openai"));
  const isDeepSeek =
    platform === "deepseek" || /^https:\/\/api\.deepseek\.com(\/|$)/.test(base ?? "");
  const keyVariable = entry.api_key_env ?? (isDeepSeek ? DEEPSEEK.keyVariable : undefined);
  if (keyVariable !== undefined && !/^[A-Za-z_]\w*$/.test(keyVariable)) {
    throw invalidConfig(
      `api_key_env of ${where} must be the name of a variable, not the key itself.`,
    );
  }
  if (keyVariable !== undefined && !env[keyVariable]) {
    throw invalidConfig(
      `The key of ${where} is in ${keyVariable}, which is not set. Export it, or put it in ./.env.`,
    );
  }
  // Only the provider's own prefix goes: a server's name for a model can have a slash too.
  const isPrefixed = prefix !== undefined && prefix === (isDeepSeek ? "deepseek" : platform);
  const section = {
    model_platform: isDeepSeek ? COMPATIBLE : platform,
    model_type: escapeInterpolation(isPrefixed ? bare : name),
    url: escapeInterpolation(base || (isDeepSeek ? DEEPSEEK.url : "")),
    api_key: keyVariable && `\${oc.env:${keyVariable}}`,
  };
  return Object.fromEntries(Object.entries(section).filter(([, value]) => value));
}
