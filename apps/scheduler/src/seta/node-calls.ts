import { setMaxListeners } from "node:events";
import { connect } from "@slotpool/client";
import { API_KEY_HEADER, type ApiKey, keyToSend, messageOf } from "@slotpool/protocol";
import { type Logger, type Membership, repeat } from "@slotpool/service";
import { Agent, request } from "undici";
import type { ListedNode } from "./nodes-file.ts";

const MAX_REPLY_BYTES = 1024 * 1024;
const INVITATION = { pauseMs: 1000, timeoutMs: 5000 };

export type Target = Pick<ListedNode, "url" | "apiKey">;

interface Pool {
  scheduler: Membership["scheduler"];
  apiKey: ApiKey;
}

interface Call {
  method: "POST" | "PUT";
  path: string;
  json?: object;
  timeoutMs: number;
}

/** One entry of a fan-out's `results`. */
interface Result {
  node: string;
  status: number | "error";
  body: unknown;
}

interface FanOut {
  results: Result[];
  success: boolean;
  failed_nodes: string[];
}

/** The scheduler's calls to node managers. */
export class NodeCalls {
  readonly #agent = new Agent({
    connect,
    headersTimeout: 0,
    bodyTimeout: 0,
    maxResponseSize: MAX_REPLY_BYTES,
  });
  readonly #closing = new AbortController();

  constructor() {
    setMaxListeners(0, this.#closing.signal);
  }

  /** Calls every node at once. Never throws. */
  async fanOut(targets: Target[], call: Omit<Call, "method">): Promise<FanOut> {
    const results = await Promise.all(
      targets.map((target) => this.#call(target, { ...call, method: "POST" })),
    );
    const failed_nodes = results.filter(({ status }) => status !== 200).map(({ node }) => node);
    return { results, success: failed_nodes.length === 0, failed_nodes };
  }

  /** Keeps telling a node where its pool is, so that either of the two may start first, or again. */
  keepInviting(node: ListedNode, { scheduler, apiKey }: Pool, logger: Logger): void {
    const { url, slots } = node;
    const { timeoutMs, pauseMs } = INVITATION;
    const { signal } = this.#closing;
    let lastStatus: Result["status"] | undefined;
    const invite = async (): Promise<void> => {
      const json: Membership = { scheduler, apiKey: keyToSend(apiKey), url, slots };
      const call = { method: "PUT", path: "/v1/seta/membership", json, timeoutMs } as const;
      const { status, body } = await this.#call(node, call);
      if (status === lastStatus || signal.aborted) return;
      lastStatus = status;
      if (status === 204) logger.info({ url }, "a node of nodes.yaml has taken its invitation");
      else logger.warn({ url, reason: whyRefused(status, body) }, "cannot invite a listed node");
    };
    repeat(invite, pauseMs, signal);
  }

  close(): Promise<void> {
    this.#closing.abort();
    return this.#agent.destroy();
  }

  async #call({ url, apiKey }: Target, { method, path, json, timeoutMs }: Call): Promise<Result> {
    try {
      const { statusCode, body } = await request(url.replace(/\/+$/, "") + path, {
        dispatcher: this.#agent,
        method,
        headers: {
          [API_KEY_HEADER]: keyToSend(apiKey),
          ...(json && { "content-type": "application/json" }),
        },
        body: JSON.stringify(json),
        signal: AbortSignal.timeout(timeoutMs),
      });
      const text = await body.text();
      return { node: url, status: statusCode, body: parseOrKeep(text) };
    } catch (error) {
      const reason = messageOf(error) || (error as NodeJS.ErrnoException).code;
      return { node: url, status: "error", body: `Cannot reach the node: ${reason}` };
    }
  }
}

function parseOrKeep(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function whyRefused(status: Result["status"], body: unknown): string {
  if (status === "error") return String(body);
  return status === 401
    ? "It refuses the key. Give its NODE_MANAGER_API_KEY as api_key in nodes.yaml."
    : `It answers HTTP ${status}. Check that \`slotpool node\` runs there.`;
}
