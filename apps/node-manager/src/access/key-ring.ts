import { readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { callJson, type Peer } from "@slotpool/client";
import {
  isSigned,
  KeyRing,
  KeyRingReply,
  messageOf,
  type SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import { type KeyRefresh, keepKeysFresh, type Server } from "@slotpool/service";
import { z } from "zod";

const FETCH_TIMEOUT_MS = 3000;

const StoredRing = KeyRing.extend({ version: z.literal(1), nodeId: z.string() });

export interface RingOptions extends KeyRefresh {
  nodeId: string;
  dataDir: string | undefined;
  scheduler(): Peer;
}

/**
 * The node's copy of the pool's keys, as hashes. It is kept in the data folder, so callers are
 * still known while the scheduler is away, also after a restart.
 */
export class NodeKeyRing {
  readonly #path: string | undefined;
  #tag: string | undefined;
  #grantKey: Buffer | undefined;

  private constructor(
    private readonly app: Server,
    private readonly options: RingOptions,
  ) {
    this.#path = options.dataDir && join(options.dataDir, "key-ring.json");
  }

  static async open(app: Server, options: RingOptions): Promise<NodeKeyRing> {
    const ring = new NodeKeyRing(app, options);
    app.keys.nodeId = options.nodeId;
    await ring.#readStored();
    keepKeysFresh(app, (isUrgent) => ring.#fetch(isUrgent), options);
    return ring;
  }

  /** Throws unless a scheduler of the pool gave the grant, as it is. */
  async verify(grant: SlotGrant): Promise<void> {
    if (this.#hasSigned(grant)) return;
    // The pool's secret may be newer than the ring.
    await this.app.keys.refresh();
    if (this.#hasSigned(grant)) return;
    throw this.#grantKey
      ? new SlotpoolError(
          "forbidden",
          `The grant of lease ${grant.leaseId} is not one that the scheduler gave for this node. ` +
            "Pass it on unchanged, with its signature.",
        )
      : new SlotpoolError("scheduler_unreachable", "The node cannot yet check grants.");
  }

  #hasSigned(grant: SlotGrant): boolean {
    return this.#grantKey !== undefined && isSigned(grant, this.#grantKey);
  }

  #take({ keys, grantKey }: KeyRing): void {
    this.app.keys.setIssued(keys);
    this.#grantKey = Buffer.from(grantKey, "base64url");
  }

  async #readStored(): Promise<void> {
    if (!this.#path) return;
    try {
      const stored = StoredRing.parse(JSON.parse(await readFile(this.#path, "utf8")));
      if (stored.nodeId === this.options.nodeId) this.#take(stored);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return;
      this.app.log.warn({ path: this.#path }, "cannot read the key ring; it will be fetched again");
    }
  }

  async #fetch(isUrgent: boolean): Promise<void> {
    const { nodeId, scheduler } = this.options;
    const { ring } = await callJson(
      scheduler(),
      {
        method: "GET",
        path: `/v1/nodes/${nodeId}/key-ring`,
        query: { tag: this.#tag, fresh: String(isUrgent) },
        patienceMs: 0,
        timeoutMs: FETCH_TIMEOUT_MS,
      },
      KeyRingReply,
    );
    if (!ring) return;
    this.#take(ring);
    await this.#store(ring);
    // Only now, so that a ring which could not be stored is fetched again.
    this.#tag = ring.tag;
  }

  async #store(ring: KeyRing): Promise<void> {
    if (!this.#path || this.app.closed.aborted) return;
    const text = JSON.stringify({ version: 1, nodeId: this.options.nodeId, ...ring });
    try {
      await writeFile(`${this.#path}.new`, text, { mode: 0o600, flush: true });
      await rename(`${this.#path}.new`, this.#path);
    } catch (error) {
      throw new Error(`cannot write ${this.#path} (${messageOf(error)})`);
    }
  }
}
