import type { PoolStatus } from "@slotpool/protocol";
import type { ListedNode } from "./nodes-file.ts";
import type { Group, GroupSlot } from "./scripts.ts";

type PoolNode = PoolStatus["nodes"][number];

/** Stands in a node's `slots` for a slot that is neither free nor a group's. */
const UNAVAILABLE = "(unavailable)";

/** SETA's client crashes on any other key. */
export function assignmentsOf(slots: GroupSlot[]): { node_url: string; slot_id: number }[] {
  return slots.map(({ nodeUrl, slotId }) => ({ node_url: nodeUrl, slot_id: slotId }));
}

/** Those of nodes.yaml in its order, joined or not, and then the pool's other nodes. */
export function nodeUrlsOf(listed: ListedNode[], nodes: PoolNode[]): string[] {
  return [...new Set([...listed, ...nodes].map(({ url }) => url))];
}

/** The reply to `GET /status`. */
export function statusOf(listed: ListedNode[], nodes: PoolNode[], groups: Group[]): object {
  const nodeStatusOf = (url: string): object => {
    const here = nodes.filter((node) => node.url === url);
    // A node that has lost its data folder comes back under another id.
    const node = here.find(({ healthy }) => healthy) ?? here[0];
    const total = node?.capacity.slots ?? listed.find((each) => each.url === url)?.slots ?? 0;
    const free = node?.healthy && !node.drained ? node.freeSlots : 0;
    const slots = slotsOf(total, free, holdersOn(node?.nodeId, groups));
    return { url, total_slots: total, free_slots: free, slots };
  };
  return {
    nodes: nodeUrlsOf(listed, nodes).map(nodeStatusOf),
    active_groups: Object.fromEntries(
      groups.map(({ taskId, ageMs, slots }) => [
        taskId,
        { allocated_secs: Math.round(ageMs / 100) / 10, slots: assignmentsOf(slots) },
      ]),
    ),
  };
}

function holdersOn(nodeId: string | undefined, groups: Group[]): Map<number, string> {
  return new Map(
    groups.flatMap(({ taskId, slots }) =>
      slots.filter((slot) => slot.nodeId === nodeId).map(({ slotId }) => [slotId, taskId] as const),
    ),
  );
}

/** The lowest of the ids that no group has are the free ones, since the next group gets those. */
function slotsOf(total: number, free: number, holders: Map<number, string>): object {
  const ids = Array.from({ length: total }, (_, id) => id);
  const freeIds = new Set(ids.filter((id) => !holders.has(id)).slice(0, free));
  return Object.fromEntries(
    ids.map((id) => [id, freeIds.has(id) ? null : (holders.get(id) ?? UNAVAILABLE)]),
  );
}
