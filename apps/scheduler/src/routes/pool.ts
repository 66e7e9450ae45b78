import {
  type HeldLease,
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
  SlotpoolError,
} from "@slotpool/protocol";
import { ANY_ROLE, type Caller, connectionSignal, ownTenant, type Server } from "@slotpool/service";
import { z } from "zod";
import type { BlobOwners } from "../access/blob-owners.ts";
import type { Core } from "../core.ts";
import { askLease, releaseLease } from "../leases.ts";
import { lineStatus } from "../line.ts";
import { poolStatus, reportNode, setDrained } from "../nodes.ts";
import { LeaseParams, MIB, WaitMs } from "./shapes.ts";

export function poolRoutes(app: Server, core: Core, owners: BlobOwners): void {
  const { database, secret } = core;

  app.get(
    "/v1/status",
    {
      config: { roles: ANY_ROLE },
      schema: { summary: "Nodes, runners and the line", response: { 200: PoolStatus } },
    },
    () => poolStatus(database),
  );

  app.post(
    "/v1/nodes/report",
    {
      config: { roles: ["node"] },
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
    {
      config: { roles: ["client"] },
      schema: { summary: "Who waits, and why", response: { 200: LineStatus } },
    },
    ({ caller }) => lineStatus(core, caller.tenant),
  );

  app.put(
    "/v1/leases/:leaseId",
    {
      config: { roles: ["client"] },
      preValidation: ownTenant,
      schema: {
        summary: "Ask for a lease, or ask again",
        params: LeaseParams,
        querystring: z.object({ waitMs: WaitMs }),
        body: LeaseRequest,
        response: { 200: LeaseReply },
      },
    },
    async (request) => {
      const { params, query, body, caller } = request;
      const poll = {
        waitMs: query.waitMs,
        signal: connectionSignal(request),
        hurry: core.draining,
      };
      // It is only a hint, so one that names another's blob is dropped.
      if (body.expects && !(await owners.mayBuild(caller.tenant, body.expects.image))) {
        body.expects = undefined;
      }
      const lease = await askLease(core, params.leaseId, body, poll);
      if (lease.state === "granted") lease.grants = lease.grants.map((grant) => secret.sign(grant));
      return lease;
    },
  );

  app.post(
    "/v1/leases/renew",
    // A node renews the leases of its SETA sessions.
    {
      config: { roles: ["client", "node"] },
      schema: { summary: "Renew leases", body: Renewal, response: { 200: RenewalReply } },
    },
    ({ body, caller }) => core.renewals.renew(body.leaseIds, caller.tenant),
  );

  app.post(
    "/v1/leases/reclaim",
    {
      config: { roles: ["client", "runner"] },
      bodyLimit: 32 * MIB,
      schema: { summary: "Tell of leases that Redis has lost", body: Reclaim },
    },
    async ({ body, caller }, reply) => {
      // One bad lease must not cost the others of the call their slots.
      const leases = body.leases.filter((lease) => mayReclaim(core, caller, lease));
      await database.run("reclaimLeases", { leases, leaseTtlMs: core.leaseTtlMs });
      if (leases.length < body.leases.length) {
        throw new SlotpoolError(
          "forbidden",
          "A lease can be reclaimed only by its own holder, with its grants as they were given.",
        );
      }
      return reply.status(204).send();
    },
  );

  app.delete(
    "/v1/leases/:leaseId",
    {
      config: { roles: ["client"] },
      schema: { summary: "Release a lease, or leave the line", params: LeaseParams },
    },
    async ({ params, caller }, reply) => {
      await releaseLease(core, params.leaseId, caller.tenant);
      return reply.status(204).send();
    },
  );
}

function mayReclaim({ secret }: Core, { role, tenant }: Caller, lease: HeldLease): boolean {
  if (role === "operator") return true;
  if (lease.attempt && role !== "runner") return false;
  return lease.grants.every(
    (grant) => (tenant === null || grant.tenant === tenant) && secret.hasSigned(grant),
  );
}
