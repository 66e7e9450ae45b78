import {
  Id,
  LeaseReply,
  LeaseRequest,
  LineStatus,
  NodeReport,
  NodeReportReply,
  PoolStatus,
  Reclaim,
  Renewal,
  RenewalReply,
} from "@slotpool/protocol";
import { callerSignal, type Server } from "@slotpool/service";
import { z } from "zod";
import type { Core } from "../core.ts";
import { askLease } from "../leases.ts";
import { lineStatus } from "../line.ts";
import { poolStatus, reportNode, setDrained } from "../nodes.ts";
import { LeaseParams, MIB, WaitMs } from "./shapes.ts";

export function poolRoutes(app: Server, core: Core): void {
  const { database } = core;

  app.get(
    "/v1/status",
    { schema: { summary: "Nodes, runners and the line", response: { 200: PoolStatus } } },
    () => poolStatus(database),
  );

  app.post(
    "/v1/nodes/report",
    {
      bodyLimit: 8 * MIB,
      schema: {
        summary: "Register a node, or report its state",
        body: NodeReport,
        response: { 200: NodeReportReply },
      },
    },
    ({ body }) => reportNode(core, body),
  );

  for (const [action, isDrained, summary] of [
    ["drain", true, "Give a node no more work"],
    ["restore", false, "Give a drained node work again"],
  ] as const) {
    app.post(
      `/v1/nodes/:nodeId/${action}`,
      { schema: { summary, params: z.object({ nodeId: Id }) } },
      async ({ params }, reply) => {
        await setDrained(core, params.nodeId, isDrained);
        return reply.status(204).send();
      },
    );
  }

  app.get(
    "/v1/line",
    { schema: { summary: "Who waits, and why", response: { 200: LineStatus } } },
    () => lineStatus(core),
  );

  app.put(
    "/v1/leases/:leaseId",
    {
      schema: {
        summary: "Ask for a lease, or ask again",
        params: LeaseParams,
        querystring: z.object({ waitMs: WaitMs }),
        body: LeaseRequest,
        response: { 200: LeaseReply },
      },
    },
    ({ params, query, body }, reply) =>
      askLease(core, params.leaseId, body, {
        ...query,
        signal: callerSignal(reply),
        hurry: core.draining,
      }),
  );

  app.post(
    "/v1/leases/renew",
    { schema: { summary: "Renew leases", body: Renewal, response: { 200: RenewalReply } } },
    ({ body }) => database.run("renewLeases", body),
  );

  app.post(
    "/v1/leases/reclaim",
    {
      bodyLimit: 32 * MIB,
      schema: { summary: "Tell of leases that Redis has lost", body: Reclaim },
    },
    async ({ body }, reply) => {
      await database.run("reclaimLeases", { ...body, leaseTtlMs: core.leaseTtlMs });
      return reply.status(204).send();
    },
  );

  app.delete(
    "/v1/leases/:leaseId",
    { schema: { summary: "Release a lease, or leave the line", params: LeaseParams } },
    async ({ params }, reply) => {
      await database.run("releaseLease", params);
      return reply.status(204).send();
    },
  );
}
