// The pool's snapshots, in the store alone, so that a loss of Redis neither loses nor revives one.
// The keys say all that a listing needs:
//   snapshots/ID.until.EXPIRY.of.TENANT   the record
//   snapshots/ID.on.NODE                  that a node holds it
import {
  MAX_SNAPSHOTS_PER_TENANT,
  noSuchSnapshot,
  SlotpoolError,
  SnapshotRecord,
  type SnapshotReport,
} from "@slotpool/protocol";
import type { Records } from "@slotpool/store";
import pLimit from "p-limit";
import type { Scope } from "../scope.ts";

const PREFIX = "snapshots/";
const RECORD_KEY = /^snapshots\/(snap-\w+)\.until\.(\d+)\.of\.(.+)$/;
const HOLDER_KEY = /^snapshots\/(snap-\w+)\.on\.(.+)$/;
const HOLDER_TEXT = JSON.stringify({ version: 1 });
/** The reports of all nodes within this time share one listing. */
const LISTING_MS = 2000;
const READS_AT_ONCE = 16;

interface Entry {
  id: string;
  /** Missing where a removal was cut short, or a node reported as it went on. */
  record?: { key: string; tenant: string; expiresAtMs: number };
  holders: string[];
}

export interface Found {
  record: SnapshotRecord;
  holders: string[];
}

const holderKey = (id: string, nodeId: string): string => `${PREFIX}${id}.on.${nodeId}`;

function isLive({ record }: Entry, tenant: Scope = null): boolean {
  return !!record && record.expiresAtMs > Date.now() && record.tenant === (tenant ?? record.tenant);
}

export class SnapshotCatalog {
  #listing: { entries: Promise<Map<string, Entry>>; atMs: number } | undefined;

  constructor(
    private readonly records: Records,
    private readonly maxPerTenant = MAX_SNAPSHOTS_PER_TENANT,
  ) {}

  /** Counted once it is written, so that no race between schedulers takes a tenant past its limit. */
  async register(record: SnapshotRecord): Promise<void> {
    const { id, tenant, expiresAtMs, originId } = record;
    const key = `${PREFIX}${id}.until.${expiresAtMs}.of.${tenant}`;
    await this.records.create(key, JSON.stringify(record));
    const owned = [...(await this.#entries()).values()].filter((entry) => isLive(entry, tenant));
    if (owned.length > this.maxPerTenant) {
      await this.records.remove(key);
      throw new SlotpoolError(
        "too_large",
        `The tenant ${tenant} has ${this.maxPerTenant} snapshots, which is the limit. Delete some ` +
          "with `slotpool snapshots delete`, or keep them for less time.",
      );
    }
    await this.records.create(holderKey(id, originId), HOLDER_TEXT);
  }

  async get(id: string, tenant: Scope): Promise<Found> {
    const entry = (await this.#entries(id)).get(id);
    const found = entry && isLive(entry, tenant) && (await this.#read(entry));
    if (!found) throw noSuchSnapshot(id);
    return found;
  }

  /** The newest first. */
  async list(tenant: Scope): Promise<Found[]> {
    const entries = [...(await this.#entries()).values()].filter((each) => isLive(each, tenant));
    const inTurn = pLimit(READS_AT_ONCE);
    const found = await Promise.all(entries.map((entry) => inTurn(() => this.#read(entry))));
    return found
      .filter((each) => each !== undefined)
      .sort((a, b) => b.record.createdAtMs - a.record.createdAtMs);
  }

  async delete(id: string, tenant: Scope): Promise<void> {
    const entry = (await this.#entries(id)).get(id);
    if (entry && isLive(entry, tenant)) await this.#remove(entry);
  }

  /** Notes what a node holds, and returns the ids of those that it is to remove. */
  async report({ nodeId, ids }: SnapshotReport): Promise<string[]> {
    const listed = await this.#recentEntries();
    const goneIds: string[] = [];
    for (const id of ids) {
      // A node removes files on this word, so the listing's age must not decide it.
      const entry = listed.get(id)?.record ? listed.get(id) : (await this.#entries(id)).get(id);
      if (!entry || !isLive(entry)) goneIds.push(id);
      else if (!entry.holders.includes(nodeId)) {
        await this.records.create(holderKey(id, nodeId), HOLDER_TEXT);
      }
    }
    const held = new Set(ids);
    for (const { id, holders } of listed.values()) {
      if (holders.includes(nodeId) && !held.has(id))
        await this.records.remove(holderKey(id, nodeId));
    }
    return goneIds;
  }

  async sweep(): Promise<void> {
    for (const entry of (await this.#entries()).values()) {
      if (!isLive(entry)) await this.#remove(entry);
    }
  }

  async #remove({ id, record, holders }: Entry): Promise<void> {
    if (record) await this.records.remove(record.key);
    this.#listing = undefined;
    for (const nodeId of holders) await this.records.remove(holderKey(id, nodeId));
  }

  async #read({ record, holders }: Entry): Promise<Found | undefined> {
    const text = record && (await this.records.read(record.key));
    return text ? { record: SnapshotRecord.parse(JSON.parse(text)), holders } : undefined;
  }

  #recentEntries(): Promise<Map<string, Entry>> {
    const atMs = performance.now();
    if (!this.#listing || atMs - this.#listing.atMs > LISTING_MS) {
      this.#listing = { entries: this.#entries(), atMs };
    }
    return this.#listing.entries;
  }

  async #entries(only = ""): Promise<Map<string, Entry>> {
    const entries = new Map<string, Entry>();
    for await (const { key } of this.records.list(PREFIX + only)) {
      const [, id, detail = "", tenant] = RECORD_KEY.exec(key) ?? HOLDER_KEY.exec(key) ?? [];
      if (id === undefined) continue;
      const entry = entries.get(id) ?? { id, holders: [] };
      entries.set(id, entry);
      if (tenant === undefined) entry.holders.push(detail);
      else entry.record = { key, tenant, expiresAtMs: Number(detail) };
    }
    return entries;
  }
}
