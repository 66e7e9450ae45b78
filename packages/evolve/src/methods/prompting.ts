// What the built-in methods share in talking to the update model.
import pLimit from "p-limit";
import { z } from "zod";
import { atLeast } from "../experiment/input.ts";
import type { Message, Trajectory } from "./method.ts";

export const SharedOptions = z.object({
  max_update_records: atLeast(1).nullish(),
  max_reasoning_chars: atLeast(100).default(20_000),
  max_workers: atLeast(1).default(4),
});

/** Lets every call end before it throws, so that each reply that was paid for is kept. */
export async function mapAtOnce<T, R>(
  items: readonly T[],
  limit: number,
  work: (item: T) => Promise<R>,
): Promise<R[]> {
  const failures: unknown[] = [];
  const inTurn = pLimit(limit);
  const attempt = async (item: T): Promise<R | undefined> =>
    failures.length > 0
      ? undefined
      : work(item).catch((error: unknown) => void failures.push(error));
  const results = await Promise.all(items.map((item) => inTurn(attempt, item)));
  if (failures.length > 0) throw failures[0];
  return results as R[];
}

export const conversation = (system: string, user: string): Message[] => [
  { role: "system", content: system },
  { role: "user", content: user },
];

export const tagged = (tag: string, text: string): string => `<${tag}>\n${text}\n</${tag}>`;

function cutMiddle(text: string, maxCharacters: number): string {
  if (text.length <= maxCharacters) return text;
  const half = Math.floor(maxCharacters / 2);
  const note = `\n[${text.length - 2 * half} characters left out]\n`;
  return text.slice(0, half) + note + text.slice(-half);
}

const AgentStep = z.object({
  source: z.literal("agent"),
  message: z.string().default(""),
  tool_calls: z.array(z.object({ function_name: z.string(), arguments: z.unknown() })).default([]),
  observation: z.object({ results: z.array(z.object({ content: z.string() })) }).optional(),
});

/** What the agent said and did, and what came back. Empty if it took no turn. */
export function actionsOf({ steps }: Trajectory): string {
  return steps
    .flatMap((step) => AgentStep.safeParse(step).data ?? [])
    .flatMap(({ message, tool_calls: calls, observation }) => [
      ...(message ? [`Agent: ${message}`] : []),
      ...calls.map((call) => `Call: ${call.function_name} ${JSON.stringify(call.arguments)}`),
      ...(observation?.results ?? []).map(({ content }) => `Result: ${content}`),
    ])
    .join("\n");
}

export function traceOf(trajectory: Trajectory, maxCharacters: number): string {
  return [
    tagged("task", cutMiddle(trajectory.instruction, maxCharacters)),
    tagged("attempt", cutMiddle(actionsOf(trajectory), maxCharacters) || "No steps were recorded."),
  ].join("\n");
}

/** The verdict alone: nothing of the task's tests reaches a method. */
export function outcomeOf({ success, rewards, error }: Trajectory): string {
  const verdict = `${success ? "Passed" : "Failed"}, with rewards ${JSON.stringify(rewards)}.`;
  return tagged("outcome", error ? `${verdict} ${error}` : verdict);
}
