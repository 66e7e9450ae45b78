import { hasCause, type ModelConfig } from "@slotpool/protocol";
import type { ToolDefinition } from "./chat.ts";
import { Endpoint } from "./endpoint.ts";
import { exchange } from "./exchange.ts";
import { portableJson } from "./json.ts";
import { judgeReply, type Transient } from "./judge-reply.ts";
import { unreachable } from "./model-client.ts";

const PROBE_TIMEOUT_MS = 8000;
const LISTING_TIMEOUT_MS = 4000;
const PROBE_TOKENS = 16;
/** Refusals that only the probe's own small token limit brings about. */
const PROBE_TOO_SHORT = /output limit was reached|budget_tokens|min_(new_)?tokens/i;

// A server started without tool calling refuses any request that has a tool.
const PROBE_TOOL: ToolDefinition = {
  type: "function",
  function: {
    name: "ping",
    description: "Does nothing.",
    parameters: { type: "object", properties: {} },
  },
};

/**
 * Asks the model for a few tokens, so that a wrong address, key, name or parameter shows before any
 * work starts. Throws `model_unreachable` or `model_rejected`. A server that is only busy passes.
 */
export async function checkModel(
  model: ModelConfig,
  apiKey: string | undefined,
  signal?: AbortSignal,
): Promise<void> {
  const endpoint = new Endpoint(model, apiKey);
  try {
    // The second try forgives one lost connection.
    const failure = (await probe(endpoint, signal)) && (await probe(endpoint, signal));
    if (failure) throw unreachable(endpoint, failure);
  } catch (error) {
    if (!hasCause(error, "model_timeout")) throw error;
    if (await listsModels(endpoint, signal)) return;
    const detail = `no answer in ${PROBE_TIMEOUT_MS / 1000} s`;
    throw unreachable(endpoint, { kind: "transient", detail });
  }
}

async function probe(endpoint: Endpoint, signal?: AbortSignal): Promise<Transient | undefined> {
  const messages = [{ role: "user", content: "Say OK." }];
  const body = endpoint.body({ messages, tools: [PROBE_TOOL], maxTokens: PROBE_TOKENS });
  for (const name of ["max_tokens", "max_completion_tokens"]) {
    if (name in body) body[name] = PROBE_TOKENS;
  }
  const reply = await exchange(endpoint, {
    route: "chat/completions",
    // The choice may name a tool that only the agent has.
    body: portableJson({ ...body, tool_choice: undefined }),
    headers: { "x-slotpool-probe": "1" },
    timeoutMs: PROBE_TIMEOUT_MS,
    signal,
  });
  if ("kind" in reply) return reply;
  if (reply.status === 400 && PROBE_TOO_SHORT.test(reply.text)) return undefined;
  const outcome = judgeReply(endpoint, reply);
  return outcome.kind === "transient" && !outcome.isRateLimit ? outcome : undefined;
}

/** A server with a long queue still answers this at once. */
async function listsModels(endpoint: Endpoint, signal?: AbortSignal): Promise<boolean> {
  try {
    const timeoutMs = LISTING_TIMEOUT_MS;
    const reply = await exchange(endpoint, { route: "models", timeoutMs, signal });
    return "status" in reply && reply.status === 200;
  } catch {
    signal?.throwIfAborted();
    return false;
  }
}
