// A history, sorted into leases, containers and faults. Entries may come a little out of order.
import { isDeepStrictEqual } from "node:util";
import type { Entry, EntryOf, Seat } from "../history.ts";

export interface Lease {
  id: string;

  seats: Seat[];
  grantedAtMs: number;
  /** For an attempt. */
  rollout?: string;
  runnerId?: string;
  containers: Container[];
}

export interface Container {
  id: string;
  nodeId: string;
  /** Empty for a warm sandbox that nobody has taken. */
  leaseId: string;
  /** When it began to run. */
  bornMs: number;
  /** From when it was its holder's. */
  startMs: number;
  /** Until when, if that was before its end. */
  givenUpMs: number;
  /** Infinity while it runs. */
  endMs: number;
}

/** The times are Infinity until then. */
export type Fault = EntryOf<"fault"> & { healedMs: number; recoveredMs: number };

export const slotOf = ({ nodeId, slot }: Seat): string => `slot ${slot} of ${nodeId}`;

export class Facts {
  readonly leases = new Map<string, Lease>();
  readonly containers = new Map<string, Container>();
  readonly faults: Fault[] = [];
  readonly #entries: Entry[] = [];

  constructor(history: readonly Entry[] = []) {
    for (const entry of history.toSorted((a, b) => a.atMs - b.atMs)) this.add(entry);
  }

  all<Type extends Entry["type"]>(...types: Type[]): EntryOf<Type>[] {
    return this.#entries.filter((entry): entry is EntryOf<Type> =>
      types.includes(entry.type as Type),
    );
  }

  lease(id: string): Lease {
    const lease = this.leases.get(id) ?? { id, seats: [], grantedAtMs: Infinity, containers: [] };
    this.leases.set(id, lease);
    return lease;
  }

  /** The faults from which the pool had not recovered at some time in the span. */
  faultsDuring(fromMs: number, toMs: number): Fault[] {
    return this.faults.filter((fault) => fault.atMs <= toMs && fault.recoveredMs >= fromMs);
  }

  /** Each rollout's attempts, in order. */
  attempts(): Map<string, Lease[]> {
    const attempts = [...this.leases.values()].filter(({ rollout }) => rollout !== undefined);
    return groupBy(attempts, ({ rollout }) => String(rollout));
  }

  /** The containers that had a holder, in the order in which they got it. */
  held(): Container[] {
    const held = [...this.containers.values()].filter(({ leaseId }) => leaseId !== "");
    return held.sort((a, b) => a.startMs - b.startMs);
  }

  /** Unknown if its lease has several slots on that node. */
  seatOf({ leaseId, nodeId }: Container): Seat | undefined {
    const seats = this.lease(leaseId).seats.filter((seat) => seat.nodeId === nodeId);
    return seats.length === 1 ? seats[0] : undefined;
  }

  /** When a later grant of the slot first had a sandbox, or Infinity. */
  successionMs({ nodeId, slot, fence }: Seat): number {
    const first = this.held().find((container) => {
      const seat = container.nodeId === nodeId ? this.seatOf(container) : undefined;
      return seat?.slot === slot && seat.fence > fence;
    });
    return first?.startMs ?? Infinity;
  }

  add(entry: Entry): void {
    this.#entries.push(entry);
    switch (entry.type) {
      case "grant": {
        const lease = this.lease(entry.leaseId);
        // A Redis that has lost a lease gets its seats back one by one, or grants it anew.
        const isNew = (seat: Seat): boolean => !lease.seats.some((s) => isDeepStrictEqual(s, seat));
        lease.seats = [...lease.seats, ...entry.seats.filter(isNew)];
        lease.grantedAtMs = Math.min(lease.grantedAtMs, entry.atMs);
        break;
      }
      case "attempt":
        this.lease(entry.leaseId).rollout = entry.rollout;
        break;
      case "claim":
        this.lease(entry.leaseId).runnerId = entry.runnerId;
        break;
      case "container":
        this.#addContainer(entry);
        break;
      case "taken":
      case "given-up":
        this.#addHandover(entry);
        break;
      case "engine-start":
        for (const container of this.containers.values()) {
          if (container.nodeId === entry.nodeId) end(container, entry.atMs);
        }
        break;
      case "fault":
        this.faults.push({ ...entry, healedMs: Infinity, recoveredMs: Infinity });
        break;
      case "healed":
      case "recovered": {
        const fault = this.faults.find(({ id }) => id === entry.id);
        if (fault) fault[`${entry.type}Ms`] = entry.atMs;
      }
    }
  }

  #addContainer({ action, id, nodeId, leaseId, atMs }: EntryOf<"container">): void {
    const known = this.containers.get(id);
    if (known && action === "die") end(known, atMs);
    if (known || action === "die") return;
    const times = { bornMs: atMs, startMs: atMs, givenUpMs: Infinity, endMs: Infinity };
    const container = { id, nodeId, leaseId, ...times };
    this.containers.set(id, container);
    if (leaseId) this.lease(leaseId).containers.push(container);
  }

  #addHandover({ type, id, leaseId, atMs }: EntryOf<"taken" | "given-up">): void {
    const container = this.containers.get(id);
    if (!container) return;
    if (type === "given-up") container.givenUpMs = Math.min(container.givenUpMs, atMs);
    else if (container.leaseId === "") {
      this.lease(leaseId).containers.push(Object.assign(container, { leaseId, startMs: atMs }));
    }
  }
}

function end(container: Container, atMs: number): void {
  container.endMs = Math.min(container.endMs, atMs);
}

export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item)) ?? [];
    group.push(item);
    groups.set(keyOf(item), group);
  }
  return groups;
}
