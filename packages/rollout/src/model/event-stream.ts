import type { Fields } from "./chat.ts";
import { textOf } from "./completion.ts";
import { listOf, objectOf, parseJson, stringOf, withoutNulls } from "./json.ts";

interface PartialCall {
  index: unknown;
  call: Fields & { function: { name: string; arguments: unknown } };
}

/**
 * Joins the events of a streamed reply into the body that an unstreamed one has, or gives the error
 * that it carries. Gives undefined for a stream that was cut short.
 */
export function assembleStream(text: string): Fields | undefined {
  const message: Fields = { role: "assistant" };
  const calls: PartialCall[] = [];
  let envelope: Fields = {};
  let finishReason: unknown;
  let done = false;

  // Some builds of llama.cpp send a failure in a field named `error`.
  for (const [, field, data = ""] of text.matchAll(/(?:^|\n)(data|error):([^\n]*)/g)) {
    if (data.trim() === "[DONE]") done = true;
    const event = objectOf(parseJson(data));
    if (field === "error") return { error: event };
    if (event.error || event.object === "error") return event;

    const { choices, ...rest } = event;
    envelope = { ...envelope, ...withoutNulls(rest) };
    const choice = objectOf(listOf(choices).find((each) => !objectOf(each).index));
    const delta = objectOf(choice.delta);
    finishReason = choice.finish_reason || finishReason;
    for (const name of ["content", "reasoning_content", "reasoning", "refusal"]) {
      if (delta[name] != null) message[name] = stringOf(message[name]) + textOf(delta[name]);
    }
    for (const piece of listOf(delta.tool_calls)) addToCalls(calls, objectOf(piece));
  }

  if (!done && finishReason === undefined) return undefined;
  if (calls.length > 0) message.tool_calls = calls.map(({ call }) => call);
  const isEmpty = finishReason === undefined && Object.keys(message).length === 1;
  const choices = isEmpty ? [] : [{ index: 0, message, finish_reason: finishReason }];
  return { ...envelope, object: "chat.completion", choices };
}

function addToCalls(calls: PartialCall[], { index, function: part, ...rest }: Fields): void {
  const { name, arguments: piece } = objectOf(part);
  let open = calls.findLast((each) => index == null || each.index === index);
  // Servers that give every call the same index, or none, mark the next one by its id and name.
  const isNext = name && (rest.id ? rest.id !== open?.call.id : index == null);
  if (open === undefined || (isNext && open.call.function.name)) {
    open = { index, call: { function: { name: "", arguments: "" } } };
    calls.push(open);
  }
  for (const [key, value] of Object.entries(rest)) open.call[key] ||= value;
  const target = open.call.function;
  target.name ||= stringOf(name);
  if (typeof piece === "string") target.arguments = stringOf(target.arguments) + piece;
  else if (piece != null) target.arguments = piece;
}
