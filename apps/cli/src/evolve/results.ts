// A finished rollout's folder, read as SEAGym's result.
import { existsSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { type Cost, scored, type TaskRecord, type TaskResult } from "@slotpool/evolve";
import { z } from "zod";
import { RUN_INFO_FILE } from "../eval/results/files.ts";
import type { KeptTrial } from "../eval/results/output-folder.ts";
import type { Actor } from "./actors.ts";

/** What run_info.json has beyond its `Row`. */
const Details = z.object({
  timings: z.record(z.string(), z.object({ elapsed: z.number() })),
  cache_stats: z.object({ cached_tokens: z.number() }).nullish(),
  reward_file: z.string().nullish(),
  zero_reason: z.string().nullish(),
});

const NamedRewards = z.record(z.string(), z.number());
const Trajectory = z.object({ steps: z.array(z.record(z.string(), z.unknown())) });

/** Undefined if it is missing or is no JSON. */
function jsonAt(path: string): unknown {
  try {
    return JSON.parse(readFileSync(path, "utf8").trim());
  } catch (error) {
    if (error instanceof SyntaxError || !existsSync(path)) return undefined;
    throw error;
  }
}

const detailsOf = ({ folder }: KeptTrial): z.infer<typeof Details> =>
  Details.parse(jsonAt(join(folder, RUN_INFO_FILE)));

const secondsOf = ({ timings }: z.infer<typeof Details>): number =>
  Number(
    Object.values(timings)
      .reduce((total, { elapsed }) => total + elapsed, 0)
      .toFixed(3),
  );

/** The cached tokens are among the input's, so the total is stated. */
export function tokenCost(
  usage: { promptTokens: number; completionTokens: number; cachedTokens: number },
  prices: Actor["prices"],
): Cost {
  const { promptTokens: input, completionTokens: output, cachedTokens: cached } = usage;
  const tokens = {
    n_input_tokens: input,
    n_cache_tokens: cached,
    n_output_tokens: output,
    total_tokens: input + output,
  };
  if (!prices) return tokens;
  const micros =
    (input - cached) * prices.input +
    cached * (prices.cached ?? prices.input) +
    output * prices.output;
  return { ...tokens, cost_usd: micros / 1e6 };
}

export function costOf(trial: KeptTrial, prices: Actor["prices"]): Cost {
  const details = detailsOf(trial);
  const agent = trial.row.agent_summary;
  const usage = {
    promptTokens: agent?.prompt_tokens ?? 0,
    completionTokens: agent?.completion_tokens ?? 0,
    cachedTokens: details.cache_stats?.cached_tokens ?? 0,
  };
  return {
    ...(agent?.total_tokens ? tokenCost(usage, prices) : {}),
    tool_calls: agent?.total_tool_calls ?? 0,
    wall_time: secondsOf(details),
  };
}

/** Its paths are relative to `runDir`, so that a run can be moved. */
export function resultOf(
  task: TaskRecord,
  trial: KeptTrial,
  runDir: string,
  prices: Actor["prices"],
): TaskResult {
  const { row, folder } = trial;
  const details = detailsOf(trial);
  const common = {
    task_id: task.task_id,
    cost: costOf(trial, prices),
    runtime_seconds: secondsOf(details),
    refs: {
      env: "slotpool",
      trial_name: row.uid,
      job_dir: relative(runDir, join(folder, "../..")),
      result_path: relative(runDir, join(folder, RUN_INFO_FILE)),
    },
  };
  if (row.reward === null) {
    const { cause, error_message: message } = row.error_info;
    return { ...common, rewards: {}, score: null, success: null, error: `${cause}: ${message}` };
  }
  const file = details.reward_file;
  const named = file?.endsWith("reward.json")
    ? NamedRewards.safeParse(jsonAt(join(folder, file))).data
    : {};
  // Under Harbor too, running out of time keeps the reward but is no success.
  const isLate = row.agent_summary?.termination_reason === "step_timeout";
  const error = details.zero_reason ?? (isLate ? "The agent ran out of time." : null);
  return { ...common, ...scored(task, { ...named, reward: row.reward }, error) };
}

export function stepsOf({ refs }: TaskResult, runDir: string): Record<string, unknown>[] {
  const file = join(runDir, String(refs.result_path), "../trajectory.json");
  return Trajectory.safeParse(jsonAt(file)).data?.steps ?? [];
}
