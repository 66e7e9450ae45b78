import { fromWireError, hasCause, type SlotGrant, SlotpoolError } from "@slotpool/protocol";
import {
  CLAIM_TTL_MS,
  ClaimReply,
  ClaimRequest,
  callerSignal,
  SETA_LIFE_MS,
  type Server,
} from "@slotpool/service";
import type { Core } from "../core.ts";
import { askLease } from "../leases.ts";
import { type Demand, encodeDemand, grantOf } from "../plan/demand.ts";
import { LeaseParams } from "../routes/shapes.ts";
import { SETA_DEMAND } from "./groups.ts";
import { claimSlot, returnClaim } from "./scripts.ts";

const config = { roles: ["node"] } as const;

/** The routes by which a node manager gets and returns the slot of a SETA session. */
export function claimRoutes(app: Server, core: Core): void {
  app.put(
    "/v1/seta/claims/:leaseId",
    {
      config,
      schema: {
        summary: "Claim a slot of one node for a SETA session",
        params: LeaseParams,
        body: ClaimRequest,
        response: { 200: ClaimReply },
      },
    },
    async ({ params, body }, reply) => ({
      grant: await claim(core, params.leaseId, body, callerSignal(reply)),
    }),
  );

  app.delete(
    "/v1/seta/claims/:leaseId",
    { config, schema: { summary: "Return a SETA session's slot", params: LeaseParams } },
    async ({ params }, reply) => {
      await returnClaim(core.database, params);
      return reply.status(204).send();
    },
  );
}

/** A slot of a group that may be the session's; else a free one; else one of any group. */
async function claim(
  core: Core,
  leaseId: string,
  session: ClaimRequest,
  signal: AbortSignal,
): Promise<SlotGrant> {
  const { nodeId, taskNames } = session;
  const need = { ...SETA_DEMAND, slots: 1, requires: { nodeId } };
  const demand: Demand = { kind: "lease", ...need };
  const label = `SETA session of ${taskNames[0]}`;
  const terms = { label, ttlMs: CLAIM_TTL_MS, maxLifeMs: SETA_LIFE_MS };
  const args = { ...session, ...terms, leaseId, demand: encodeDemand(demand) };

  let reason = "";
  let reply = await claimSlot(core.database, { ...args, isLastTry: false });
  if (reply.state === "none") {
    try {
      const free = await askLease(core, leaseId, { ...need, ...terms }, { waitMs: 0, signal });
      if (free.state === "waiting") reason = free.reason;
    } catch (error) {
      if (!hasCause(error, "busy")) throw error;
      reason = error.message;
    }
    reply = await claimSlot(core.database, { ...args, isLastTry: true });
  }
  if (reply.state === "granted") return grantOf(leaseId, demand, reply.seat, reply.terms);
  if (reply.state === "ended") throw fromWireError(reply.error);
  if (reply.state === "settling") {
    throw new SlotpoolError("busy", "The pool is recovering from a loss of Redis. Ask again.");
  }
  // Not `busy`, which the node would wait out.
  throw new SlotpoolError(
    "conflict",
    `Node ${nodeId} has no slot that is reserved or free. Reserve one with /allocate_group. (${reason})`,
  );
}
