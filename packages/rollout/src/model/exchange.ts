import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { Agent, type Dispatcher, errors, request } from "undici";
import type { Endpoint } from "./endpoint.ts";
import type { HttpReply, Transient } from "./judge-reply.ts";

const MAX_REPLY_MIB = 64;
/** A longer delay makes `setTimeout` fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

// undici's own timeouts would cut a generation at 300 s; each exchange sets its own instead.
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, connectTimeout: 5000 });

export interface Exchange {
  route: "chat/completions" | "models";
  /** Without one, the request is a GET. */
  body?: string;
  headers?: Record<string, string>;
  timeoutMs: number;
  /** The longest that the server may send nothing, before its reply or within it. */
  silenceMs?: number;
  signal: AbortSignal | undefined;
}

/** One request and its whole reply. Throws `model_timeout`, or the signal's reason. */
export async function exchange(endpoint: Endpoint, call: Exchange): Promise<HttpReply | Transient> {
  const { signal, timeoutMs, silenceMs = timeoutMs } = call;
  signal?.throwIfAborted();
  const stop = new AbortController();
  const abort = (): void => stop.abort();
  const giveUpAfter = (ms: number, what: string): NodeJS.Timeout =>
    setTimeout(() => stop.abort(timedOut(endpoint, what, ms)), Math.min(ms, MAX_TIMER_MS));
  const deadline = giveUpAfter(timeoutMs, "did not finish one reply in");
  const silence = giveUpAfter(silenceMs, "sent nothing for");
  signal?.addEventListener("abort", abort);

  try {
    const { statusCode, headers, body } = await request(endpoint.url(call.route), {
      dispatcher,
      method: call.body === undefined ? "GET" : "POST",
      headers: { ...endpoint.headers(), ...call.headers },
      body: call.body,
      signal: stop.signal,
    });
    const text = await readBounded(endpoint, body, () => silence.refresh());
    return { status: statusCode, headers, text };
  } catch (error) {
    signal?.throwIfAborted();
    stop.signal.throwIfAborted();
    if (error instanceof SlotpoolError) throw error;
    if (error instanceof errors.InvalidArgumentError) throw unsendableKey(endpoint);
    const { code } = error as NodeJS.ErrnoException;
    const detail = code && !code.startsWith("UND_") ? code : messageOf(error);
    return { kind: "transient", detail: endpoint.quote(detail) };
  } finally {
    clearTimeout(deadline);
    clearTimeout(silence);
    signal?.removeEventListener("abort", abort);
  }
}

async function readBounded(
  endpoint: Endpoint,
  body: Dispatcher.ResponseData["body"],
  onBytes: () => void,
): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    onBytes();
    bytes += chunk.length;
    if (bytes > MAX_REPLY_MIB * 1024 * 1024) {
      throw new SlotpoolError(
        "model_rejected",
        `The model server at ${endpoint.address} sent a reply of over ${MAX_REPLY_MIB} MiB. ` +
          "Check that it obeys max_tokens, or ask it for fewer logprobs.",
      );
    }
    chunks.push(chunk);
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}

function timedOut({ address }: Endpoint, what: string, ms: number): SlotpoolError {
  return new SlotpoolError(
    "model_timeout",
    `The model server at ${address} ${what} ${ms / 1000} s. Check ` +
      "that it is not stuck, run fewer rollouts at once, or raise the time limit.",
  );
}

function unsendableKey({ address }: Endpoint): SlotpoolError {
  return new SlotpoolError(
    "model_rejected",
    `The key for the model server at ${address} has a character that HTTP cannot carry. ` +
      "Correct terminal_env.model.api_key.",
  );
}
