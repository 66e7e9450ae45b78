import { Id, ResultsPage, RunList, RunManifest, RunRequest, RunStatus } from "@slotpool/protocol";
import { callerSignal, type Server } from "@slotpool/service";
import { z } from "zod";
import type { Core } from "../core.ts";
import {
  cancelRun,
  listRuns,
  resultsPage,
  runManifest,
  runStatus,
  submitRun,
} from "../runs/runs.ts";
import { Count, MIB, WaitMs } from "./shapes.ts";

const params = z.object({ runId: Id });
const response = { 200: RunStatus };

export function runRoutes(app: Server, core: Core): void {
  app.put(
    "/v1/runs/:runId",
    {
      bodyLimit: 64 * MIB,
      schema: { summary: "Submit a run", params, body: RunRequest, response },
    },
    ({ params, body }) => submitRun(core, params.runId, body),
  );

  app.get(
    "/v1/runs",
    {
      schema: {
        summary: "List runs, newest first",
        querystring: z.object({
          offset: Count,
          limit: z.coerce.number().int().min(1).max(1000).default(100),
        }),
        response: { 200: RunList },
      },
    },
    ({ query }) => listRuns(core, query),
  );

  app.get(
    "/v1/runs/:runId",
    { schema: { summary: "A run's status", params, response } },
    ({ params }) => runStatus(core, params.runId),
  );

  app.get(
    "/v1/runs/:runId/manifest",
    { schema: { summary: "What a run was asked to do", params, response: { 200: RunManifest } } },
    ({ params }) => runManifest(core, params.runId),
  );

  app.get(
    "/v1/runs/:runId/results",
    {
      schema: {
        summary: "A page of a run's results, in the order of recording",
        params,
        querystring: z.object({
          cursor: Count,
          epoch: z.string().max(100).optional(),
          waitMs: WaitMs,
        }),
        response: { 200: ResultsPage },
      },
    },
    ({ params, query: { waitMs, ...position } }, reply) =>
      resultsPage(core, params.runId, position, {
        waitMs,
        signal: callerSignal(reply),
        hurry: core.draining,
      }),
  );

  app.post(
    "/v1/runs/:runId/cancel",
    { schema: { summary: "Cancel a run", params, response } },
    ({ params }) => cancelRun(core, params.runId),
  );
}
