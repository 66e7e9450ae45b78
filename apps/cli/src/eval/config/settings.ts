import { splitUrls } from "@slotpool/client";
import {
  type AgentConfig,
  apiKeyFrom,
  type LeaseRequest,
  type ModelConfig,
  type Resources,
  type RolloutConfig,
  type RolloutSecrets,
} from "@slotpool/protocol";
import type { Environment } from "./interpolate.ts";
import { invalidConfig } from "./layers.ts";
import type { LoadedConfig } from "./load.ts";
import { resolveModel } from "./model.ts";
import type { EvalConfig } from "./schema.ts";

/** A config in the terms of the pool. */
export interface Settings {
  rollout: RolloutConfig;
  secrets: RolloutSecrets;
  /** These beat each task's own. */
  resources: Resources;
  /** Where the eval stands in the pool's line, and which nodes will do. */
  standing: Pick<LeaseRequest, "tenant" | "priority" | "requires">;
  scheduler: { url: string; apiKey: string };
  warnings: string[];
}

export function resolveSettings(loaded: LoadedConfig, env: Environment): Settings {
  const { config, locate } = loaded;
  const { runtime, env: grading } = config.terminal_env;
  if (config.rank >= config.world_size) {
    throw invalidConfig(
      `Cannot use ${locate("rank")}: it must be below world_size (${config.world_size}).`,
    );
  }
  const where = locate("terminal_env.runtime.scheduler_url");
  const urls = splitUrls(runtime.scheduler_url, `the scheduler (${where})`);

  const { agent, modelApiKey, warnings = [] } = resolveAgent(loaded, env);
  const limits = grading.task_timeouts;
  return {
    rollout: {
      agent,
      rewardFunction: grading.reward_fn,
      grading: grading.grading,
      timeLimits: defined({
        setupMs: toMs(limits._reset_env),
        agentMs: toMs(limits.agent_astep),
        verifierMs: toMs(limits._evaluate_completion_sync),
      }),
      maxAttempts: runtime.max_attempts,
    },
    secrets: {
      modelApiKey,
      variables: defined(
        Object.fromEntries(grading.allowed_variables.map((name) => [name, env[name]])),
      ),
    },
    resources: defined({ cpus: runtime.override_cpus, memoryMiB: runtime.override_memory_mb }),
    standing: {
      tenant: runtime.tenant,
      priority: runtime.priority,
      requires: { labels: runtime.node_labels },
    },
    scheduler: {
      url: urls.join(","),
      apiKey: runtime.node_api_key.trim() || apiKeyFrom(env),
    },
    warnings: [...loaded.warnings, ...warnings],
  };
}

function resolveAgent(
  { config, locate }: LoadedConfig,
  env: Environment,
): { agent: AgentConfig; modelApiKey?: string; warnings?: string[] } {
  const { agent, model: section } = config.terminal_env;
  if (agent.agent === "noop" || agent.agent === "oracle") return { agent: { kind: agent.agent } };
  if (section === null) {
    throw invalidConfig(
      `The agent ${agent.agent} needs a model, but ${locate("terminal_env.model")} is null. ` +
        "Set terminal_env.model.model_type and url, or use the agent oracle or noop.",
    );
  }
  if (agent.max_completion_tokens >= agent.max_total_tokens) {
    throw invalidConfig(
      `Cannot use ${locate("terminal_env.agent.max_total_tokens")}: it must be above ` +
        `max_completion_tokens (${agent.max_completion_tokens}), or no prompt fits.`,
    );
  }
  const { model, apiKey, warnings } = resolveModel(section, env, locate);
  return { agent: toolLoop(agent, model), modelApiKey: apiKey, warnings };
}

function toolLoop(agent: EvalConfig["terminal_env"]["agent"], model: ModelConfig): AgentConfig {
  return {
    kind: "tool-loop",
    model,
    prompt: agent.prompt,
    maxTotalTokens: agent.max_total_tokens,
    maxCompletionTokens: agent.max_completion_tokens,
    maxTurns: agent.max_iteration,
    tools: [...new Set(agent.tool_names)],
    thinking: agent.thinking,
    maxParallelToolCalls: agent.max_parallel_tool_calls,
    concurrentTools: agent.parallel_internal_tools,
    verbatimHistory: agent.agent === "tito_train_agent",
  };
}

function toMs(seconds: number | null | undefined): number | undefined {
  return seconds == null ? undefined : Math.ceil(seconds * 1000);
}

/** Leaves out what has no value, so that spreading the rest over defaults keeps them. */
function defined<T>(values: Record<string, T | null | undefined>): Record<string, T> {
  return Object.fromEntries(
    Object.entries(values).filter((entry): entry is [string, T] => entry[1] != null),
  );
}
