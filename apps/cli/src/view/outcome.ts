// The reverse of run-info.ts. SETA's files lack most of our fields.
import {
  Cause,
  type Failure,
  Limit,
  RESULT_FORMAT_VERSION,
  type Stage,
  TerminationReason,
} from "@slotpool/protocol";
import { z } from "zod";
import { type Outcome, type Row, STAGE_NAMES } from "../eval/results/run-info.ts";

const STAGES = new Map(Object.entries(STAGE_NAMES).map(([stage, name]) => [name, stage as Stage]));

const text = z.string().nullable().catch(null);
const ErrorInfo = z.object({ stage: z.string(), error_message: z.string(), cause: z.string() });
const Details = z.object({
  timings: z.record(z.string(), z.object({ start: z.number(), end: z.number() })).catch({}),
  evaluation: z.record(z.string(), z.number()).nullable().catch(null),
  earlier_failures: z.array(ErrorInfo).catch([]),
  limits_hit: z.array(Limit).catch([]),
  reward_file: text,
  zero_reason: text,
  node_id: text,
});

function failureOf({ stage = "", cause, error_message = "" }: Row["error_info"]): Failure {
  return {
    stage: STAGES.get(stage) ?? "lease",
    cause: Cause.catch("internal").parse(cause),
    message: error_message,
  };
}

export function outcomeOf(row: Row, json: unknown): Outcome {
  const details = Details.parse(json);
  const agent = row.agent_summary;
  const timings = Object.entries(details.timings).flatMap(([name, { start, end }]) =>
    STAGES.has(name) ? [[STAGES.get(name), { startMs: start * 1000, endMs: end * 1000 }]] : [],
  );
  return {
    earlierFailures: details.earlier_failures.map(failureOf),
    result: {
      version: RESULT_FORMAT_VERSION,
      reward: row.reward,
      passed: row.reward === null ? null : row.passed,
      evaluation: details.evaluation,
      rewardFile: details.reward_file,
      zeroReason: details.zero_reason,
      failure: row.reward === null ? failureOf(row.error_info) : null,
      limitsHit: details.limits_hit,
      agent: agent?.termination_reason
        ? {
            terminationReason: TerminationReason.catch("interrupted").parse(
              agent.termination_reason,
            ),
            turns: agent.iteration_count ?? 0,
            toolCalls: agent.total_tool_calls ?? 0,
            maxParallelToolCalls: agent.max_parallel_tool_call ?? 0,
            rejectedToolCalls: 0,
            parseErrors: agent.parse_error_count ?? 0,
            promptTokens: agent.prompt_tokens ?? 0,
            completionTokens: agent.completion_tokens ?? 0,
            cachedTokens: 0,
          }
        : null,
      timings: Object.fromEntries(timings),
      nodeId: details.node_id,
      imageId: null,
    },
  };
}
