import { Id, Priority, Requirements, Resources, type SlotGrant } from "@slotpool/protocol";
import { z } from "zod";
import { normalize } from "./requirements.ts";

/** All that decides when and where an entry of the line runs. */
const Demand = z.object({
  /** A rollout needs a runner as well as a slot. */
  kind: z.enum(["lease", "rollout"]),
  tenant: Id,
  priority: Priority,
  slots: z.int(),
  resources: Resources,
  requires: Requirements.optional(),
  /** The node that failed the last attempt. Lua adds it to the demand of a retry. */
  avoid: Id.optional(),
});
export type Demand = z.infer<typeof Demand>;

/** Equal demands give equal text, which names their lane. */
export function encodeDemand(demand: Demand): string {
  const { kind, tenant, priority, slots } = demand;
  const { cpus, memoryMiB } = demand.resources;
  const requires = normalize(demand.requires);
  return JSON.stringify({
    kind,
    tenant,
    priority,
    slots,
    resources: { cpus, memoryMiB },
    requires,
  });
}

export function decodeDemand(text: string): Demand {
  return Demand.parse(JSON.parse(text));
}

export const Seat = z.object({ nodeId: Id, nodeUrl: z.string(), slot: z.int(), fence: z.int() });
export type Seat = z.infer<typeof Seat>;

export const Terms = z.object({ ttlMs: z.int(), maxLifeMs: z.int(), grantedAtMs: z.int() });
export type Terms = z.infer<typeof Terms>;

export function grantOf(leaseId: string, demand: Demand, seat: Seat, terms: Terms): SlotGrant {
  const { tenant, resources } = demand;
  const { nodeId, nodeUrl, slot, fence } = seat;
  const { ttlMs, maxLifeMs, grantedAtMs } = terms;
  return {
    leaseId,
    tenant,
    resources,
    ttlMs,
    maxLifeMs,
    grantedAtMs,
    nodeId,
    nodeUrl,
    slot,
    fence,
  };
}
