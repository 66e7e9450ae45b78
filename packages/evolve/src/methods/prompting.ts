// What the built-in methods share in talking to the update model.
import pLimit from "p-limit";
import { z } from "zod";
import { atLeast } from "../experiment/input.ts";
import type { Message, Trajectory, UpdateContext } from "./method.ts";

const PARSE_TRIES = 3;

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

export const withoutThinking = (reply: string): string => reply.replace(/^.*<\/think>/s, "").trim();

/** Undefined if the model gives no JSON of that shape, though it is told what was wrong. */
export async function askForJson<T extends z.ZodType>(
  { chat }: UpdateContext,
  schema: T,
  messages: Message[],
): Promise<z.output<T> | undefined> {
  let correction: Message[] = [];
  for (let tries = 0; tries < PARSE_TRIES; tries++) {
    const reply = withoutThinking(await chat([...messages, ...correction]));
    const parsed = schema.safeParse(jsonIn(reply));
    if (parsed.success) return parsed.data;
    const problem = z.prettifyError(parsed.error);
    correction = [
      { role: "assistant", content: reply || "(nothing)" },
      {
        role: "user",
        content: `That is not the JSON asked for:\n${problem}\nSend the JSON alone.`,
      },
    ];
  }
  return undefined;
}

/** Models wrap JSON in fences and in prose. */
function jsonIn(reply: string): unknown {
  const fenced = [...reply.matchAll(/```(?:json)?\n(.*?)```/gs)].map(([, body = ""]) => body);
  const braced = reply.slice(reply.indexOf("{"), reply.lastIndexOf("}") + 1);
  for (const text of [reply, ...fenced.reverse(), braced]) {
    try {
      return JSON.parse(text);
    } catch {
      // The next form may be the one.
    }
  }
  return undefined;
}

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
