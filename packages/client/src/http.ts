import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import {
  API_KEY_HEADER,
  type Cause,
  ErrorReply,
  fromWireError,
  messageOf,
  SlotpoolError,
} from "@slotpool/protocol";
import { Agent, type Dispatcher, request } from "undici";
import type { z } from "zod";

const REPLY_TIMEOUT_MS = 30_000;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 2000;

// undici's own timeouts would cut long polls and quiet commands; each call sets its own instead.
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0, connectTimeout: 5000 });

export interface Peer {
  /** For messages: "the scheduler", "node n1". */
  name: string;
  url: string;
  apiKey: string;
  /** The cause when it does not answer. */
  unreachable: Cause;
  /** How long to keep trying while it does not answer or asks us to wait. */
  patienceMs: number;
}

export interface Call {
  method: "GET" | "HEAD" | "POST" | "PUT" | "DELETE";
  path: string;
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  /** Opens the request's bytes from their start, once for each try. */
  stream?: () => Promise<Readable>;
  signal?: AbortSignal;
  /** The longest silence, before the reply or within it; 0 is no limit. */
  timeoutMs?: number;
  /** Overrides the peer's. */
  patienceMs?: number;
}

export type ReplyBody = Dispatcher.ResponseData["body"];

/** A failure that trying again may cure. */
class Transient {
  constructor(
    readonly error: SlotpoolError,
    readonly retryAfterMs = 0,
  ) {}
}

/** Calls a `/v1` route for its JSON reply. Every route is safe to repeat, so this retries. */
export async function callJson<T>(peer: Peer, call: Call, schema: z.ZodType<T>): Promise<T> {
  const text = await withRetries(peer, call, (body) => body.text());
  const reply = schema.safeParse(parseJson(text));
  if (!reply.success) throw notOurs(peer, `its reply to ${call.path} has another shape`);
  return reply.data;
}

/** As `callJson`, for a route whose reply says nothing. */
export async function callVoid(peer: Peer, call: Call): Promise<void> {
  await withRetries(peer, call, (body) => body.dump());
}

/** As `callJson`, but the retries end where the reply's body begins. */
export function callStream(peer: Peer, call: Call): Promise<ReplyBody> {
  return withRetries(peer, call, async (body) => body);
}

async function withRetries<T>(
  peer: Peer,
  call: Call,
  read: (body: ReplyBody) => Promise<T>,
): Promise<T> {
  let giveUpAtMs: number | undefined;
  for (let backoffMs = FIRST_BACKOFF_MS; ; backoffMs = Math.min(backoffMs * 2, MAX_BACKOFF_MS)) {
    const outcome = await tryOnce(peer, call, read);
    if (!(outcome instanceof Transient)) return outcome;
    giveUpAtMs ??= performance.now() + (call.patienceMs ?? peer.patienceMs);
    const waitMs = Math.max(outcome.retryAfterMs, backoffMs * (0.5 + Math.random() / 2));
    if (performance.now() + waitMs > giveUpAtMs) throw outcome.error;
    await sleep(waitMs, undefined, { signal: call.signal }).catch(() =>
      call.signal?.throwIfAborted(),
    );
  }
}

async function tryOnce<T>(
  peer: Peer,
  call: Call,
  read: (body: ReplyBody) => Promise<T>,
): Promise<T | Transient> {
  const url = new URL(peer.url.replace(/\/+$/, "") + call.path);
  for (const [name, value] of Object.entries(call.query ?? {})) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  const headers: Record<string, string> = { [API_KEY_HEADER]: peer.apiKey };
  if (call.stream) headers["content-type"] = "application/octet-stream";
  else if (call.json !== undefined) headers["content-type"] = "application/json";
  const body = call.stream ? await call.stream() : JSON.stringify(call.json);
  const timeoutMs = call.timeoutMs ?? REPLY_TIMEOUT_MS;

  try {
    const reply = await request(url, {
      dispatcher,
      method: call.method,
      headers,
      body,
      signal: call.signal,
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
    });
    return reply.statusCode < 300 ? await read(reply.body) : await refusal(peer, call, reply);
  } catch (error) {
    call.signal?.throwIfAborted();
    if (error instanceof SlotpoolError) throw error;
    const reason = (error as NodeJS.ErrnoException).code ?? messageOf(error);
    return new Transient(
      new SlotpoolError(
        peer.unreachable,
        `Cannot reach ${peer.name} at ${peer.url} (${reason}). Start it, or correct the address.`,
        { cause: error },
      ),
    );
  }
}

/** Throws the error in a reply, unless it is one to wait out. */
async function refusal(peer: Peer, call: Call, reply: Dispatcher.ResponseData): Promise<Transient> {
  const { statusCode } = reply;
  const ours = ErrorReply.safeParse(parseJson(await reply.body.text())).data;
  if (statusCode === 401) {
    throw new SlotpoolError(
      "unauthorized",
      `The API key was refused by ${peer.name} at ${peer.url}. Give the key that it was started ` +
        "with, in SLOTPOOL_API_KEY or as terminal_env.runtime.node_api_key.",
    );
  }
  if (call.method === "HEAD" && statusCode === 404) {
    throw new SlotpoolError("not_found", `${call.path} is unknown to ${peer.name}.`);
  }
  const error = ours ? fromWireError(ours.error) : notOurs(peer, `it answers HTTP ${statusCode}`);
  // A 502 or 504 that is not ours comes from a proxy whose daemon is away.
  if (statusCode === 429 || statusCode === 503 || (!ours && statusCode >= 502)) {
    return new Transient(error, Number(reply.headers["retry-after"]) * 1000 || 0);
  }
  throw error;
}

function notOurs(peer: Peer, evidence: string): SlotpoolError {
  return new SlotpoolError(
    peer.unreachable,
    `${peer.url} does not seem to be ${peer.name}: ${evidence}. Check the address.`,
  );
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
