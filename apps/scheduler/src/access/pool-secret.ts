import { createHmac, randomBytes } from "node:crypto";
import {
  type ApiKey,
  grantSignature,
  isSigned,
  keysOf,
  messageOf,
  type SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";
import type { Records } from "@slotpool/store";
import { z } from "zod";
import { Sealer } from "../runs/sealer.ts";

const PREFIX = "pool-secret/";
const MAX_GRANT_KEYS = 20_000;

const Copy = z.object({ version: z.literal(1), secretId: z.string(), sealed: z.string() });

const derive = (secret: string | Buffer, purpose: string): Buffer =>
  createHmac("sha256", secret).update(`slotpool ${purpose}`).digest();

const recordOf = (key: string): string =>
  `${PREFIX}${derive(key, "copy of the pool secret").toString("hex", 0, 12)}.json`;

/**
 * Signs grants and seals runs' secrets. It is random, and the store has a copy sealed under each
 * shared key, so it outlives their rotation and the store alone does not give it away.
 */
export class PoolSecret {
  readonly #grantKeys = new Map<string, Buffer>();
  readonly id: string;
  #copiedFor: string | undefined;

  private constructor(
    readonly bytes: Buffer,
    private readonly records: Records,
    private readonly apiKey: ApiKey,
    private readonly logger: Logger,
  ) {
    this.id = derive(bytes, "id").toString("hex", 0, 8);
  }

  /** Makes a new one if none of the keys opens a copy. Of two schedulers, the first to write wins. */
  static async open(records: Records, apiKey: ApiKey, logger: Logger): Promise<PoolSecret> {
    for (const key of keysOf(apiKey)) {
      const copy = await readCopy(records, recordOf(key));
      if (!copy) continue;
      const hex = new Sealer(key).open(PREFIX, copy.sealed);
      if (!hex) {
        throw new SlotpoolError(
          "store_failed",
          `The store's record ${recordOf(key)} is damaged. Restore it, or remove it and lose the ` +
            "secrets of unfinished runs.",
        );
      }
      const secret = new PoolSecret(Buffer.from(hex, "hex"), records, apiKey, logger);
      await secret.followKeys();
      return secret;
    }
    const [key] = keysOf(apiKey);
    const secret = new PoolSecret(randomBytes(32), records, apiKey, logger);
    if (!(await secret.#copyFor(key))) return PoolSecret.open(records, apiKey, logger);
    await secret.followKeys();
    return secret;
  }

  /** Gives each present shared key a copy, and takes theirs from those that are gone. Never throws. */
  async followKeys(): Promise<void> {
    const keys = keysOf(this.apiKey);
    if (keys.join("\n") === this.#copiedFor) return;
    try {
      for (const key of keys) {
        if (await this.#copyFor(key)) continue;
        // A key that was in use before has a copy of the secret of that time.
        if ((await readCopy(this.records, recordOf(key)))?.secretId === this.id) continue;
        await this.records.remove(recordOf(key));
        await this.#copyFor(key);
      }
      const kept = new Set(keys.map(recordOf));
      for await (const { key: record } of this.records.list(PREFIX)) {
        if (kept.has(record)) continue;
        const copy = await readCopy(this.records, record);
        if (copy?.secretId === this.id) await this.records.remove(record);
      }
      this.#copiedFor = keys.join("\n");
    } catch (error) {
      this.logger.warn({ reason: messageOf(error) }, "the store does not yet know the shared keys");
    }
  }

  /** Each node has its own, so that it can sign no other's grants. */
  grantKeyOf(nodeId: string): Buffer {
    let key = this.#grantKeys.get(nodeId);
    if (!key) {
      if (this.#grantKeys.size >= MAX_GRANT_KEYS) this.#grantKeys.clear();
      key = derive(this.bytes, `grants of ${nodeId}`);
      this.#grantKeys.set(nodeId, key);
    }
    return key;
  }

  sign(grant: SlotGrant): SlotGrant {
    return Object.assign({}, grant, {
      signature: grantSignature(grant, this.grantKeyOf(grant.nodeId)),
    });
  }

  hasSigned(grant: SlotGrant): boolean {
    return isSigned(grant, this.grantKeyOf(grant.nodeId));
  }

  #copyFor(key: string): Promise<boolean> {
    const sealed = new Sealer(key).seal(PREFIX, this.bytes.toString("hex"));
    const copy = { version: 1, secretId: this.id, sealed };
    return this.records.create(recordOf(key), JSON.stringify(copy));
  }
}

async function readCopy(
  records: Records,
  record: string,
): Promise<z.infer<typeof Copy> | undefined> {
  const text = await records.read(record);
  return text === undefined ? undefined : Copy.parse(JSON.parse(text));
}
