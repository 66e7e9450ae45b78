import { setTimeout as sleep } from "node:timers/promises";
import { type ModelConfig, SlotpoolError } from "@slotpool/protocol";
import type { ChatOutcome, ChatRequest, Fields } from "./chat.ts";
import { Endpoint } from "./endpoint.ts";
import { exchange } from "./exchange.ts";
import { portableJson } from "./json.ts";
import { judgeReply, type Transient } from "./judge-reply.ts";

const FIRST_BACKOFF_MS = 500;
const MAX_BACKOFF_MS = 30_000;
/** A slot is not held idle for longer than this on a server's word. */
const MAX_RETRY_AFTER_MS = 600_000;

export interface CallOptions {
  /** For each try. */
  timeoutMs: number;
  silenceMs?: number;
  signal: AbortSignal;
  /** Hears the body, once, before it is sent. */
  onRequest(body: Fields): void;
  /** Hears how long each failed try and each wait took. */
  onTimeLost(ms: number): void;
}

/** Chat completions from an OpenAI-compatible server or from Azure. */
export class ModelClient {
  private readonly endpoint: Endpoint;

  constructor(model: ModelConfig, apiKey: string | undefined) {
    this.endpoint = new Endpoint(model, apiKey);
  }

  /** Throws `model_unreachable`, `model_rejected`, `model_timeout` or the signal's reason. */
  async complete(request: ChatRequest, options: CallOptions): Promise<ChatOutcome> {
    const { endpoint } = this;
    const { signal } = options;
    const body = endpoint.body(request);
    options.onRequest(body);
    const text = portableJson(body);

    for (let retries = 0; ; retries++) {
      const startMs = performance.now();
      try {
        const outcome = await this.tryOnce(text, options);
        if (outcome.kind !== "transient") return outcome;
        const { retryAfterMs = 0 } = outcome;
        if (retries >= endpoint.model.maxRetries || retryAfterMs > MAX_RETRY_AFTER_MS) {
          throw unreachable(endpoint, outcome);
        }
        await sleep(Math.max(retryAfterMs, backoffMs(retries)), undefined, { signal });
      } catch (error) {
        options.onTimeLost(performance.now() - startMs);
        signal.throwIfAborted();
        throw error;
      }
      options.onTimeLost(performance.now() - startMs);
    }
  }

  private async tryOnce(body: string, options: CallOptions): Promise<ChatOutcome | Transient> {
    const { timeoutMs, silenceMs, signal } = options;
    const route = "chat/completions";
    const reply = await exchange(this.endpoint, { route, body, timeoutMs, silenceMs, signal });
    return "kind" in reply ? reply : judgeReply(this.endpoint, reply);
  }
}

/** Jittered, so that rollouts that failed together do not come back together. */
function backoffMs(retries: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** retries, MAX_BACKOFF_MS) * (0.75 + Math.random() / 2);
}

export function unreachable({ address }: Endpoint, failure: Transient): SlotpoolError {
  const fix = failure.isRateLimit
    ? "Run fewer rollouts at once, or have its rate limit raised."
    : "Start it, or correct terminal_env.model.url.";
  return new SlotpoolError(
    "model_unreachable",
    `Cannot get a reply from the model server at ${address} (${failure.detail}). ${fix}`,
  );
}
