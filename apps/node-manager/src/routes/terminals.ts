import {
  Done,
  Id,
  MAX_NODE_REQUEST_BYTES,
  RepeatQuery,
  TerminalReadQuery,
  TerminalReadReply,
  TerminalRequest,
  TerminalSize,
  TerminalWrite,
} from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import { z } from "zod";
import type { Slots } from "../slots.ts";
import { answer, linesOf } from "./answer.ts";

const PATH = "/v1/sandboxes/:sandboxId/terminals/:id";
const params = z.object({ sandboxId: Id, id: Id });

export function terminalRoutes(app: Server, slots: Slots): void {
  app.put(
    PATH,
    {
      bodyLimit: MAX_NODE_REQUEST_BYTES,
      schema: {
        summary: "Start a program on a terminal",
        params,
        querystring: RepeatQuery,
        body: TerminalRequest,
        response: linesOf(Done),
      },
    },
    ({ params, query, body }, reply) =>
      answer(reply, async () => {
        await slots.session(params.sandboxId).openTerminal(params.id, body, query.repeat);
      }),
  );

  app.put(
    `${PATH}/writes/:writeId`,
    {
      bodyLimit: MAX_NODE_REQUEST_BYTES,
      schema: {
        summary: "Type into a terminal",
        params: params.extend({ writeId: Id }),
        querystring: RepeatQuery,
        body: TerminalWrite,
        response: linesOf(Done),
      },
    },
    ({ params, query, body }, reply) =>
      answer(reply, async () => {
        const session = slots.session(params.sandboxId);
        const terminal = await session.terminal(params.id);
        const write = (): { over: Promise<void> } => ({
          over: terminal.write(Buffer.from(body.base64, "base64")),
        });
        await session.writes.join(`${params.id}/${params.writeId}`, body, write, query.repeat).over;
      }),
  );

  app.get(
    `${PATH}/output`,
    {
      schema: {
        summary: "Read a terminal's output, waiting for some",
        params,
        querystring: TerminalReadQuery,
        response: linesOf(TerminalReadReply),
      },
    },
    ({ params, query }, reply) =>
      answer(reply, async ({ signal }) => {
        const terminal = await slots.session(params.sandboxId).terminal(params.id);
        const { bytes, ...position } = await terminal.read(query.offset, query.waitMs, signal);
        return { base64: bytes.toString("base64"), ...position };
      }),
  );

  app.put(
    `${PATH}/size`,
    {
      schema: { summary: "Resize a terminal", params, body: TerminalSize, response: linesOf(Done) },
    },
    ({ params, body }, reply) =>
      answer(reply, async () => {
        const terminal = await slots.session(params.sandboxId).terminal(params.id);
        await terminal.resize(body.columns, body.rows);
      }),
  );

  app.delete(
    PATH,
    { schema: { summary: "Close a terminal", params, response: linesOf(Done) } },
    ({ params }, reply) =>
      answer(reply, () => slots.session(params.sandboxId).closeTerminal(params.id)),
  );
}
