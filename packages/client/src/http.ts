import { Readable } from "node:stream";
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
const MAX_ERROR_BYTES = 1024 * 1024;
const MAX_JSON_BYTES = 256 * 1024 * 1024;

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
  const text = await withRetries(peer, call, (body) => readText(body, MAX_JSON_BYTES));
  return parseReply(peer, call, text, schema);
}

/** As `callJson`, for a route whose reply says nothing. */
export async function callVoid(peer: Peer, call: Call): Promise<void> {
  await withRetries(peer, call, (body) => body.dump());
}

/** As `callJson`, but the retries end where the reply's body begins. */
export function callStream(peer: Peer, call: Call): Promise<ReplyBody> {
  return withRetries(peer, call, async (body) => body);
}

export function parseReply<T>(peer: Peer, call: Call, text: string, schema: z.ZodType<T>): T {
  const reply = schema.safeParse(parseJson(text));
  if (!reply.success) throw notOurs(peer, `its reply to ${call.path} has another shape`);
  return reply.data;
}

/** The error for a connection that failed, before its reply or within it. */
export function unreachable(peer: Peer, error: unknown): SlotpoolError {
  const reason = (error as NodeJS.ErrnoException).code ?? messageOf(error);
  return new SlotpoolError(
    peer.unreachable,
    `Cannot reach ${peer.name} at ${peer.url} (${reason}). Start it, or correct the address.`,
    { cause: error },
  );
}

/** Paces the tries of one call. The patience counts from the first failure. */
export class Backoff {
  #giveUpAtMs: number | undefined;
  #backoffMs = FIRST_BACKOFF_MS;

  constructor(private readonly patienceMs: number) {}

  /** Waits for the next try, or returns false at once if the patience would run out first. */
  async wait(signal: AbortSignal | undefined, atLeastMs = 0): Promise<boolean> {
    this.#giveUpAtMs ??= performance.now() + this.patienceMs;
    const waitMs = Math.max(atLeastMs, this.#backoffMs * (0.5 + Math.random() / 2));
    if (performance.now() + waitMs > this.#giveUpAtMs) return false;
    this.#backoffMs = Math.min(this.#backoffMs * 2, MAX_BACKOFF_MS);
    await sleep(waitMs, undefined, { signal }).catch(() => signal?.throwIfAborted());
    return true;
  }

  /** The peer has answered, so its next failure is a first one. */
  reset(): void {
    this.#giveUpAtMs = undefined;
    this.#backoffMs = FIRST_BACKOFF_MS;
  }
}

async function withRetries<T>(
  peer: Peer,
  call: Call,
  read: (body: ReplyBody) => Promise<T>,
): Promise<T> {
  const backoff = new Backoff(call.patienceMs ?? peer.patienceMs);
  for (;;) {
    const outcome = await tryOnce(peer, call, read);
    if (!(outcome instanceof Transient)) return outcome;
    if (!(await backoff.wait(call.signal, outcome.retryAfterMs))) throw outcome.error;
  }
}

async function tryOnce<T>(
  peer: Peer,
  call: Call,
  read: (body: ReplyBody) => Promise<T>,
): Promise<T | Transient> {
  call.signal?.throwIfAborted();
  const url = urlOf(peer, call);
  const headers = headersOf(peer, call);
  const upload = call.stream && new Upload(await call.stream());
  const body = upload ? upload.body : JSON.stringify(call.json);
  const timeoutMs = call.timeoutMs ?? REPLY_TIMEOUT_MS;

  try {
    const sent = request(url, {
      dispatcher,
      method: call.method,
      headers,
      body,
      signal: call.signal,
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
    });
    // undici heeds the signal only once it has connected.
    const reply = await untilAborted(sent, call.signal);
    return reply.statusCode < 300 ? await read(reply.body) : await refusal(peer, call, reply);
  } catch (error) {
    call.signal?.throwIfAborted();
    if (upload?.failure) throw upload.failure.error;
    if (error instanceof SlotpoolError) throw error;
    return new Transient(unreachable(peer, error));
  } finally {
    upload?.close();
  }
}

/** A request's bytes. It tells a failure to read them from a failure to send them. */
class Upload {
  readonly body: Readable;
  failure: { error: unknown } | undefined;

  constructor(private readonly source: Readable) {
    // An error that comes while we connect is thrown by the first read.
    source.on("error", () => {});
    this.body = Readable.from(this.#read(), { objectMode: false }).on("error", () => {});
  }

  async *#read(): AsyncGenerator<Uint8Array> {
    try {
      yield* this.source;
    } catch (error) {
      // When the connection fails, undici destroys the body, which throws that error in here.
      if (!this.body.destroyed) this.failure = { error };
      throw error;
    }
  }

  close(): void {
    this.body.destroy();
    this.source.destroy();
  }
}

function urlOf(peer: Peer, call: Call): URL {
  if (!/^https?:\/\//i.test(peer.url) || !URL.canParse(peer.url)) {
    throw new SlotpoolError(
      "invalid_config",
      `"${peer.url}" cannot be the address of ${peer.name}. Give a URL such as ` +
        "http://127.0.0.1:8000.",
    );
  }
  const url = new URL(peer.url.replace(/\/+$/, "") + call.path);
  for (const [name, value] of Object.entries(call.query ?? {})) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url;
}

function headersOf(peer: Peer, call: Call): Record<string, string> {
  if (/[^\x20-\x7e\xa0-\xff]/.test(peer.apiKey)) {
    throw new SlotpoolError(
      "invalid_config",
      `The API key for ${peer.name} holds a line break, or another character that HTTP cannot ` +
        "carry. Remove it from SLOTPOOL_API_KEY or terminal_env.runtime.node_api_key.",
    );
  }
  const headers: Record<string, string> = { [API_KEY_HEADER]: peer.apiKey };
  if (call.stream) headers["content-type"] = "application/octet-stream";
  else if (call.json !== undefined) headers["content-type"] = "application/json";
  return headers;
}

function untilAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** A body as text. One over `maxBytes` is not ours: it is dropped, and reads as empty. */
async function readText(body: ReplyBody, maxBytes: number): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    if (bytes > maxBytes) return "";
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** Throws the error in a reply, unless it is one to wait out. */
async function refusal(peer: Peer, call: Call, reply: Dispatcher.ResponseData): Promise<Transient> {
  const { statusCode } = reply;
  const ours = ErrorReply.safeParse(parseJson(await readText(reply.body, MAX_ERROR_BYTES))).data;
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
