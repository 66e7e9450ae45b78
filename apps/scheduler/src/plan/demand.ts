import { Id, Priority, Resources, type SlotGrant } from "@slotpool/protocol";
import { z } from "zod";

/** All that decides when and where an entry of the line runs. */
const Demand = z.object({
  /** A rollout needs a runner as well as a slot. */
  kind: z.enum(["lease", "rollout"]),
  tenant: Id,
  priority: Priority,
  slots: z.int(),
  resources: Resources,
});
export type Demand = z.infer<typeof Demand>;

/** Equal demands give equal text, which names their lane. */
export function encodeDemand({ kind, tenant, priority, slots, resources }: Demand): string {
  const { cpus, memoryMiB } = resources;
  return JSON.stringify({ kind, tenant, priority, slots, resources: { cpus, memoryMiB } });
}

export function decodeDemand(text: string): Demand {
  return Demand.parse(JSON.parse(text));
}

export const Seat = z.object({ nodeId: Id, nodeUrl: z.string(), slot: z.int(), fence: z.int() });
export type Seat = z.infer<typeof Seat>;

export function grantOf(leaseId: string, demand: Demand, seat: Seat, maxLifeMs: number): SlotGrant {
  return { leaseId, tenant: demand.tenant, resources: demand.resources, maxLifeMs, ...seat };
}
