// The two formats in which a rollout's folder may hold its conversation. Each gives undefined for
// JSON of another shape.
import { type ShownStep, shownInput } from "@slotpool/protocol";
import { z } from "zod";

/** Both also allow a list of parts. */
const Text = z.preprocess(
  (value) => (typeof value === "string" ? value : value ? JSON.stringify(value) : ""),
  z.string(),
);
const Arguments = z.record(z.string(), z.unknown());

const AtifStep = z.object({
  source: z.string(),
  message: Text,
  reasoning_content: z.string().nullish(),
  tool_calls: z
    .array(z.object({ tool_call_id: z.string(), function_name: z.string(), arguments: Arguments }))
    .nullish(),
  observation: z
    .object({ results: z.array(z.object({ source_call_id: z.string().nullish(), content: Text })) })
    .nullish(),
});

export function stepsOfTrajectory(json: unknown): ShownStep[] | undefined {
  const steps = z.object({ steps: z.array(AtifStep) }).safeParse(json).data?.steps;
  return steps?.map((step) => ({
    source: step.source,
    message: step.message,
    reasoning: step.reasoning_content ?? undefined,
    calls: (step.tool_calls ?? []).map((call) => ({
      name: call.function_name,
      input: shownInput(call.arguments),
      output: step.observation?.results.find((each) => each.source_call_id === call.tool_call_id)
        ?.content,
    })),
  }));
}

const Message = z.object({
  role: z.string(),
  content: Text,
  tool_call_id: z.string().nullish(),
  tool_calls: z
    .array(z.object({ id: z.string(), function: z.object({ name: z.string(), arguments: Text }) }))
    .nullish(),
});

/** One call to a model, as SETA logs it. Its request holds all that went before. */
const Exchange = z.object({
  request: z.object({ messages: z.array(Message) }),
  response: z.object({ choices: z.array(z.object({ message: Message })) }).catch({ choices: [] }),
});

export function stepsOfExchange(json: unknown): ShownStep[] | undefined {
  const exchange = Exchange.safeParse(json).data;
  if (!exchange) return undefined;
  const reply = exchange.response.choices.slice(0, 1).map(({ message }) => message);
  const messages = [...exchange.request.messages, ...reply];
  return messages.flatMap(({ role, content, tool_calls }, at) => {
    if (role === "tool") return [];
    const calls = (tool_calls ?? []).map(({ id, function: { name, arguments: text } }) => ({
      name,
      input: inputOf(text),
      output: messages.slice(at).find(({ tool_call_id }) => tool_call_id === id)?.content,
    }));
    return { source: role === "assistant" ? "agent" : role, message: content, calls };
  });
}

function inputOf(text: string): string {
  try {
    return shownInput(Arguments.parse(JSON.parse(text)));
  } catch {
    return text;
  }
}
