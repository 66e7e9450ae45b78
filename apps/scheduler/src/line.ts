import type { LineStatus } from "@slotpool/protocol";
import type { Core } from "./core.ts";
import { decodeDemand } from "./plan/demand.ts";
import { inOrder } from "./plan/plan-line.ts";
import type { Scope } from "./scope.ts";

const ENTRIES_READ = 1000;

/** A tenant sees its own entries alone, at their places in the whole line. */
export async function lineStatus(
  { database, dispatcher }: Core,
  scope: Scope = null,
): Promise<LineStatus> {
  const line = await database.run("readLine", { limit: ENTRIES_READ });
  const lanes = line.lanes.map((lane) => ({ ...lane, demand: decodeDemand(lane.id) }));
  const tenantSlots = new Map(Object.entries(line.tenantSlots));
  const entries = new Map<string, LineStatus["entries"][number]>();
  let place = 1;
  for (const { lane, entry } of inOrder({ lanes, tenantSlots })) {
    const { kind, tenant, priority, slots } = lane.demand;
    const { ownerId: id, label } = entry;
    const units = entry.stop - entry.next;
    // A run's retries stand in its lane as tickets of their own.
    const shown = entries.get(id + lane.id) ?? {
      place,
      kind: kind === "lease" ? "lease" : "run",
      id,
      label,
      tenant,
      priority,
      slots: 0,
      waitedMs: Math.max(Math.round((line.nowUs - entry.arrivedUs) / 1000), 0),
      reason: dispatcher.reasonFor(lane.id),
    };
    if ((scope ?? tenant) === tenant)
      entries.set(id + lane.id, { ...shown, slots: shown.slots + slots * units });
    place += units;
  }
  return { entries: [...entries.values()], waiting: line.waiting };
}
