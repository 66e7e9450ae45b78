import { z } from "zod";
import { Variables } from "./sandbox.ts";
import { TimeLimits } from "./task.ts";

export const SHELL_TOOLS = [
  "shell_exec",
  "shell_view",
  "shell_wait",
  "shell_write_to_process",
  "shell_kill_process",
  "shell_write_content_to_file",
] as const;
export const NOTE_TOOLS = ["create_note", "append_note", "read_note", "list_note"] as const;
export const ToolName = z.enum([...SHELL_TOOLS, ...NOTE_TOOLS]);
export type ToolName = z.infer<typeof ToolName>;

const SECRET_PARAMETER = /(?:key|^code|^sig|(?:^|[_-])(?:authorization|secret|password|token))$/i;

/** An address appears in messages, outputs and a run's manifest, so it may not carry a key. */
export function urlHoldsSecret(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const { username, password, searchParams } = new URL(text);
  const hasKey = [...searchParams.keys()].some((name) => SECRET_PARAMETER.test(name));
  return hasKey || username !== "" || password !== "";
}

export const ModelConfig = z.object({
  dialect: z.enum(["openai", "azure"]).default("openai"),
  /** The API's root, such as `http://localhost:30000/v1`; for Azure, the resource's. */
  url: z
    .url({ protocol: /^https?$/ })
    .refine(
      (url) => !urlHoldsSecret(url),
      "must hold no key or password, since addresses are stored: send it as secrets.modelApiKey",
    ),
  /** The model's name; for Azure, the deployment's. */
  name: z.string().min(1),
  /** Azure's `api-version`. */
  apiVersion: z.string().optional(),
  /** Merged into the body of every request. */
  parameters: z.record(z.string(), z.unknown()).default({}),
  requestTimeoutMs: z.int().positive().default(600_000),
  /** Further tries of one call, after a 429, a 5xx or a lost connection. */
  maxRetries: z.int().min(0).default(6),
});
export type ModelConfig = z.infer<typeof ModelConfig>;

export const HARNESS_FOLDER = "/harness";
/** Of a harness's files together. They travel inside the config, to every runner. */
export const MAX_HARNESS_BYTES = 512 * 1024;

const HarnessFiles = z
  .record(z.string().regex(/^(?!\/)(?!([^\0]*\/)?\.\.(\/|$))[^\0]+$/), z.string())
  .refine(
    (files) => Buffer.byteLength(Object.values(files).join("")) <= MAX_HARNESS_BYTES,
    `must hold at most ${MAX_HARNESS_BYTES / 1024} KiB`,
  );

/** What is put before the agent, besides its task. */
export const Harness = z.object({
  /** Takes the place of the built-in prompt. */
  systemPrompt: z.string().optional(),
  /** Precedes the task's instruction, in the same message. */
  preamble: z.string().optional(),
  /** Text files by relative path, unpacked into `HARNESS_FOLDER` during the set-up. */
  files: HarnessFiles.optional(),
});
export type Harness = z.infer<typeof Harness>;

export const ToolLoopConfig = z.object({
  kind: z.literal("tool-loop"),
  model: ModelConfig,
  prompt: z.enum(["sys_prompt_base", "sys_prompt_default"]).default("sys_prompt_base"),
  maxTotalTokens: z.int().positive().default(28_672),
  maxCompletionTokens: z.int().positive().default(4096),
  maxTurns: z.int().positive().default(30),
  tools: z.array(ToolName).default([...SHELL_TOOLS]),
  thinking: z.boolean().default(true),
  /** Calls run in one turn; 0 is no limit. */
  maxParallelToolCalls: z.int().min(0).default(0),
  /** Run one turn's calls at the same time. */
  concurrentTools: z.boolean().default(false),
  /** Resend each of the model's messages exactly as it came, reasoning included. */
  verbatimHistory: z.boolean().default(false),
  harness: Harness.optional(),
});
export type ToolLoopConfig = z.infer<typeof ToolLoopConfig>;

export const AgentConfig = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("noop") }),
  z.object({ kind: z.literal("oracle") }),
  ToolLoopConfig,
]);
export type AgentConfig = z.infer<typeof AgentConfig>;

export const RewardFunction = z.enum([
  "pass_ratio",
  "binary",
  "pass_ratio_with_bonus",
  "pass_ratio_parallel_penalty",
  "task",
]);
export type RewardFunction = z.infer<typeof RewardFunction>;

/**
 * Where the verifier runs: in the agent's sandbox, or in a new one with a copy of its files and
 * none of its processes. A task with a separate verifier runs that under either.
 */
export const GradingMode = z.enum(["shared", "snapshot"]);
export type GradingMode = z.infer<typeof GradingMode>;

/** For a limit that neither the config nor the task gives. */
export const DEFAULT_TIME_LIMITS: Required<TimeLimits> = {
  setupMs: 300_000,
  agentMs: 300_000,
  verifierMs: 600_000,
};

/** How to run a rollout. It holds no secret, so it may be stored and logged. */
export const RolloutConfig = z.object({
  agent: AgentConfig,
  rewardFunction: RewardFunction.default("pass_ratio"),
  /** By default, `shared`. */
  grading: GradingMode.optional(),
  /** A limit given here beats the task's own. */
  timeLimits: TimeLimits.default({}),
  /** Attempts at one rollout, the first included, before our failure is reported. */
  maxAttempts: z.int().min(1).max(20).default(3),
});
export type RolloutConfig = z.infer<typeof RolloutConfig>;

/** Travels beside a config, and is never written to a blob, a log or an output. */
export const RolloutSecrets = z.object({
  modelApiKey: z.string().optional(),
  /** What the `${NAME}` values of tasks may read. */
  variables: Variables.default({}),
});
export type RolloutSecrets = z.infer<typeof RolloutSecrets>;
