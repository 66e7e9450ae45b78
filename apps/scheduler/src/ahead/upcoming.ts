import { Announcement, Prospect, requirementsFor } from "@slotpool/protocol";
import { decodeDemand } from "../plan/demand.ts";
import { type Entry, inOrder, type Lane } from "../plan/plan-line.ts";
import { type Quotas, quotaOf } from "../plan/quotas.ts";
import { normalize } from "../plan/requirements.ts";
import { decodeWants } from "../plan/wants.ts";
import type { Database } from "../redis/database.ts";
import type { LaneRecord, ReplyOf } from "../redis/scripts.ts";
import type { Manifest, Manifests } from "../runs/manifests.ts";
import { type Hint, hintFor } from "./hints.ts";
import type { Upcoming } from "./plan-ahead.ts";
import { hintOfTask, runOfTicket } from "./rollouts.ts";

/** Leases and rollouts from the front of the line, and as many prospects of announcements. */
const UNITS_READ = 2048;

type Hinted = Entry & { hint: Hint | undefined };
type OfTenant = Upcoming & { tenant: string };

const LeaseProspect = Prospect.omit({ count: true });

/** Reads what is likely to start soon. One read at a time. */
export class UpcomingReader {
  private announced = new Map<string, { putAtUs: string; upcoming: OfTenant[] }>();

  constructor(
    private readonly database: Database,
    private readonly manifests: Manifests,
    private readonly quotas: Quotas,
  ) {}

  /** The line in the order of service, and then the announcements in turns. */
  async read(tenantSlots: ReadonlyMap<string, number>): Promise<Upcoming[]> {
    const known = Object.fromEntries([...this.announced].map(([name, it]) => [name, it.putAtUs]));
    const reply = await this.database.run("readUpcoming", { limit: UNITS_READ, known });
    this.announced = new Map(
      reply.announcements.map(({ name, putAtUs, body }) => {
        const upcoming = body ? announcedIn(body) : (this.announced.get(name)?.upcoming ?? []);
        return [name, { putAtUs, upcoming }];
      }),
    );
    const lanes = await this.lanesOf(reply);
    const queued = [...inOrder({ lanes, tenantSlots })].flatMap(({ lane: { demand }, entry }) => {
      const count = demand.slots * (entry.stop - entry.next);
      return entry.hint
        ? { ...entry.hint, count, requires: demand.requires, tenant: demand.tenant }
        : [];
    });
    const announced = inTurns([...this.announced.values()].map(({ upcoming }) => upcoming));
    return withinQuotas([...queued, ...announced], this.quotas);
  }

  private async lanesOf({
    lanes,
    runs,
    expectations,
    depth,
  }: ReplyOf<"readUpcoming">): Promise<Lane<Hinted>[]> {
    const manifests = new Map<string, Manifest | undefined>();
    for (const [runId, createdAtMs] of Object.entries(runs)) {
      // A run whose manifest cannot be read fails where it is claimed, and must not stop the others.
      const manifest = await this.manifests.get({ runId, createdAtMs }).catch(() => undefined);
      manifests.set(runId, manifest);
    }
    const hints = new Map(
      Object.entries(expectations).map(([wants, json]) => [
        wants,
        { prospect: LeaseProspect.parse(JSON.parse(json)), wants: decodeWants(wants) },
      ]),
    );
    return lanes.map(({ id, entries }) => {
      const demand = decodeDemand(id);
      const hinted = entries.flatMap(({ wants = "", ...entry }) =>
        demand.kind === "lease"
          ? { ...entry, hint: hints.get(wants) }
          : groupsOn(entry, manifests.get(runOfTicket(entry.id)), depth),
      );
      return { id, demand, entries: hinted };
    });
  }
}

/** Cuts the first `depth` rollouts of a ticket into an entry for each group. */
function groupsOn(
  ticket: Omit<LaneRecord["entries"][number], "wants">,
  manifest: Manifest | undefined,
  depth: number,
): Hinted[] {
  const groups: Hinted[] = [];
  const last = Math.min(ticket.stop, ticket.next + depth);
  for (let { next } = ticket; manifest && next < last; ) {
    const { task, left } = manifest.layout.locate(next);
    const stop = Math.min(next + left, last);
    groups.push({ ...ticket, next, stop, hint: hintOfTask(task, manifest) });
    next = stop;
  }
  return groups;
}

function announcedIn(body: string): OfTenant[] {
  const { tenant, requires, prospects } = Announcement.parse(JSON.parse(body));
  return prospects.flatMap((prospect) => {
    const { image, resources, count, sandbox } = prospect;
    // A count of 0 asks for one copy of the image.
    const hint = hintFor({ ...prospect, sandbox: count > 0 ? sandbox : undefined }, resources);
    const needs = normalize(requirementsFor(image, prospect.requires ?? requires));
    return hint ? { ...hint, tenant, count: Math.max(count, 1), requires: needs } : [];
  });
}

function inTurns(lists: OfTenant[][]): OfTenant[] {
  const merged: OfTenant[] = [];
  for (let at = 0; merged.length < UNITS_READ; at++) {
    const row = lists.flatMap((list) => list[at] ?? []);
    if (row.length === 0) break;
    merged.push(...row);
  }
  return merged;
}

/** No more is prepared for a tenant than it could hold at once. */
function withinQuotas(upcoming: OfTenant[], quotas: Quotas): Upcoming[] {
  const left = new Map<string, number>();
  return upcoming.flatMap((next) => {
    const room = left.get(next.tenant) ?? quotaOf(quotas, next.tenant) ?? Infinity;
    const count = Math.min(next.count, room);
    left.set(next.tenant, room - count);
    return count > 0 ? { ...next, count } : [];
  });
}
