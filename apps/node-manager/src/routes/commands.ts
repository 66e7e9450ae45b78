import {
  CommandLine,
  CommandQuery,
  Done,
  ExecRequest,
  hasCause,
  Id,
  MAX_NODE_REQUEST_BYTES,
} from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import { z } from "zod";
import { Execution, KILLED_UNSTARTED } from "../execution.ts";
import type { Slots } from "../slots.ts";
import { answer, linesOf } from "./answer.ts";

const PATH = "/v1/sandboxes/:sandboxId/commands/:id";
const params = z.object({ sandboxId: Id, id: Id });

export function commandRoutes(app: Server, slots: Slots): void {
  app.put(
    PATH,
    {
      bodyLimit: MAX_NODE_REQUEST_BYTES,
      schema: {
        summary: "Run a command, or rejoin it, and stream its output",
        params,
        querystring: CommandQuery,
        body: ExecRequest,
        response: linesOf(CommandLine),
      },
    },
    ({ params, query, body }, reply) =>
      answer(reply, async ({ send, signal }) => {
        const { commands, sandbox } = slots.session(params.sandboxId);
        const offsets = { stdout: query.stdoutOffset, stderr: query.stderrOffset };
        const repeat = query.repeat || offsets.stdout + offsets.stderr > 0;
        try {
          return commands
            .join(params.id, body, () => new Execution(sandbox, body), repeat)
            .follow(offsets, send, signal);
        } catch (error) {
          if (hasCause(error, "cancelled")) return KILLED_UNSTARTED;
          throw error;
        }
      }),
  );

  app.delete(
    PATH,
    { schema: { summary: "Kill a command", params, response: linesOf(Done) } },
    ({ params }, reply) =>
      answer(reply, () => slots.session(params.sandboxId).commands.cancel(params.id)),
  );
}
