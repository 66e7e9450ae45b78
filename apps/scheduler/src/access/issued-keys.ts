import { isDeepStrictEqual } from "node:util";
import { KeyInfo, KeyProof, type NewKey, SlotpoolError } from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";
import type { Records } from "@slotpool/store";
import pLimit from "p-limit";
import { z } from "zod";

const MAX_KEYS = 5000;
const READS_AT_ONCE = 16;

const StoredKey = KeyInfo.extend({ version: z.literal(1), ...KeyProof.shape });
export type StoredKey = z.infer<typeof StoredKey>;

type Kind = "keys" | "revoked-keys";

const recordOf = (kind: Kind, id: string): string => `${kind}/${id}.json`;

/** The keys that `slotpool keys` has made. They are in the store, where a loss of Redis misses them. */
export class IssuedKeys {
  /** A record never changes, so each is read once. A damaged one is undefined. */
  #read = new Map<string, StoredKey | undefined>();

  constructor(
    private readonly records: Records,
    private readonly logger: Logger,
  ) {}

  /** Those that are not revoked, by id. */
  async live(): Promise<StoredKey[]> {
    const read = await this.#readAll("keys", this.#read);
    this.#read = read;
    return [...read.values()].filter((key) => key !== undefined);
  }

  /** Oldest first. */
  async all(): Promise<StoredKey[]> {
    const live = await this.live();
    const revoked = [...(await this.#readAll("revoked-keys")).values()];
    const isLive = new Set(live.map(({ id }) => id));
    return [...live, ...revoked.flatMap((key) => (key && !isLive.has(key.id) ? key : []))].sort(
      (a, b) => a.createdAtMs - b.createdAtMs,
    );
  }

  async create(id: string, request: z.output<typeof NewKey>): Promise<StoredKey> {
    checkTenant(request);
    const live = await this.live();
    const twin = live.find((key) => key.id === id || key.digest === request.digest);
    if (!twin && live.length >= MAX_KEYS) {
      throw new SlotpoolError("too_large", `A pool has at most ${MAX_KEYS} keys. Revoke some.`);
    }
    const key: StoredKey = { version: 1, id, createdAtMs: Date.now(), ...request };
    const isSpent = await this.#find("revoked-keys", id);
    if (
      !twin &&
      !isSpent &&
      (await this.records.create(recordOf("keys", id), JSON.stringify(key)))
    ) {
      return key;
    }
    const stored = isSpent ? undefined : await this.#find("keys", id);
    if (stored && isDeepStrictEqual(stored, { ...key, createdAtMs: stored.createdAtMs })) {
      return stored;
    }
    throw new SlotpoolError("conflict", `The id ${id}, or that key, is taken. Make a new key.`);
  }

  async revoke(id: string): Promise<StoredKey> {
    const key = await this.#find("keys", id);
    if (key) {
      const text = JSON.stringify({ ...key, revokedAtMs: Date.now() });
      try {
        await this.records.create(recordOf("revoked-keys", id), text);
      } finally {
        // A full store loses the note, and still revokes the key.
        await this.records.remove(recordOf("keys", id));
      }
    }
    const revoked = await this.#find("revoked-keys", id);
    if (revoked) return revoked;
    throw new SlotpoolError("not_found", `There is no key ${id}. \`slotpool keys\` lists them.`);
  }

  async #readAll(
    kind: Kind,
    known = new Map<string, StoredKey | undefined>(),
  ): Promise<Map<string, StoredKey | undefined>> {
    const limit = pLimit(READS_AT_ONCE);
    const ids: string[] = [];
    for await (const { key } of this.records.list(`${kind}/`)) {
      ids.push(key.slice(kind.length + 1, -".json".length));
    }
    const read = async (id: string): Promise<[string, StoredKey | undefined]> => [
      id,
      known.has(id) ? known.get(id) : await this.#find(kind, id),
    ];
    return new Map(await Promise.all(ids.sort().map((id) => limit(read, id))));
  }

  async #find(kind: Kind, id: string): Promise<StoredKey | undefined> {
    const text = await this.records.read(recordOf(kind, id));
    try {
      return text === undefined ? undefined : StoredKey.parse(JSON.parse(text));
    } catch {
      this.logger.warn(
        { record: recordOf(kind, id) },
        "a key's record is damaged; it opens nothing",
      );
      return undefined;
    }
  }
}

function checkTenant({ role, tenant }: z.output<typeof NewKey>): void {
  if (role === "client" && tenant === undefined) {
    throw new SlotpoolError("invalid_request", "A client's key needs a tenant.");
  }
  if ((role === "node" || role === "runner") && tenant !== undefined) {
    throw new SlotpoolError(
      "invalid_request",
      `A ${role} serves every tenant, so its key cannot have one. Leave the tenant out.`,
    );
  }
}
