import { once } from "node:events";
import { ErrorReply, KEEP_ALIVE_MS, SlotpoolError, toWireError } from "@slotpool/protocol";
import { callerSignal } from "@slotpool/service";
import type { FastifyReply } from "fastify";
import type { z } from "zod";

const CONTENT_TYPE = "application/x-ndjson";

export interface Caller {
  /** Aborts when the caller hangs up. */
  signal: AbortSignal;
  /** Sends a line ahead of the last one, and waits while the caller lags behind. */
  send(line: object): Promise<void>;
}

/** Describes, in a route's schema, the reply that `answer` gives. */
export function linesOf(line: z.ZodType): object {
  return {
    200: {
      description:
        "Lines of JSON. Empty ones show that the node is still at work. " +
        "The last is the result or, if the work failed after the first line, an error.",
      content: { [CONTENT_TYPE]: { schema: line.or(ErrorReply) } },
    },
    default: ErrorReply,
  };
}

/**
 * Replies with the result of `work` as a line of JSON. The empty lines that go ahead of it tell slow
 * work from a dead node, and leave the reply valid JSON. A failure gets its own status unless a
 * line has gone out; then it is the last line.
 */
export async function answer(
  reply: FastifyReply,
  work: (caller: Caller) => Promise<object | undefined> | Promise<void>,
): Promise<void> {
  const { raw } = reply;
  const signal = callerSignal(reply);
  const open = (): typeof raw => {
    if (raw.headersSent) return raw;
    reply.hijack();
    // The last header keeps nginx from holding lines back.
    return raw.writeHead(200, { "content-type": CONTENT_TYPE, "x-accel-buffering": "no" });
  };
  const send = async (line: object): Promise<void> => {
    if (!open().write(`${JSON.stringify(line)}\n`)) await once(raw, "drain", { signal });
  };
  const keepAlive = setInterval(() => raw.writableNeedDrain || open().write("\n"), KEEP_ALIVE_MS);
  signal.addEventListener("abort", () => clearInterval(keepAlive));

  try {
    const result = await work({ signal, send });
    open().end(`${JSON.stringify(result ?? {})}\n`);
  } catch (error) {
    if (signal.aborted) return void reply.hijack();
    if (!raw.headersSent) throw error;
    if (!(error instanceof SlotpoolError)) reply.log.error({ err: error }, "request failed");
    raw.end(`${JSON.stringify({ error: toWireError(error) })}\n`);
  } finally {
    clearInterval(keepAlive);
  }
}
