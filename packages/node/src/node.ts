import {
  type BlobSource,
  type ImageSpec,
  messageOf,
  type NodeCapacity,
  type NodeState,
  type PreparedImage,
  type Sandbox,
  SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import { assertFits, capacityOf, defaultLimits, Settings } from "./capacity.ts";
import { connectEngine } from "./engine/engine.ts";
import { Holding, leaseEnded } from "./holding.ts";
import { Images } from "./images.ts";
import { Journal } from "./journal.ts";
import { ownerLabels } from "./owner.ts";
import { Reaper } from "./reaper.ts";
import { Sandboxes } from "./sandboxes.ts";
import type { HeldSlot, Node, NodeLogger, NodeOptions } from "./types.ts";
import { parse } from "./util/parse.ts";
import { Recent } from "./util/recent.ts";
import { abortable, Scope, within } from "./util/waits.ts";

const SWEEP_TIMEOUT_MS = 120_000;
const EXPIRY_CHECK_MS = 500;
const ENDED_LEASES = { maxEntries: 20_000, maxAgeMs: 3_600_000 };

/** Throws `engine_failed`, naming the address and the fix, if the engine cannot be used. */
export async function openNode(options: NodeOptions): Promise<Node> {
  const settings = parse(Settings, options, "node settings", "invalid_config");
  const { engine, host } = await connectEngine(options.dockerHost);
  const journal = await Journal.open(options.dataDir);
  const { nodeId } = journal;
  const reaper = new Reaper(engine, options.logger);
  try {
    await within(Promise.all([reaper.sweepNode(nodeId), reaper.sweepOrphans()]), SWEEP_TIMEOUT_MS);
  } catch (error) {
    reaper.stop();
    await journal.close();
    throw error;
  }
  const capacity = capacityOf(host, settings);
  const placement = {
    ...defaultLimits(host, settings),
    pidLimit: settings.pidLimit,
    labels: options.dataDir === undefined ? ownerLabels() : {},
  };
  const engineNowMs = host.nowMs;
  const sandboxes = new Sandboxes({ engine, reaper, nodeId, capacity, placement, engineNowMs });
  const images = new Images(engine, options.blobs);
  return new DockerNode({ capacity, journal, reaper, sandboxes, images, logger: options.logger });
}

interface Parts {
  capacity: NodeCapacity;
  journal: Journal;
  reaper: Reaper;
  sandboxes: Sandboxes;
  images: Images;
  logger: NodeLogger | undefined;
}

/** Decides who holds each slot. */
class DockerNode implements Node {
  readonly id: string;
  readonly #parts: Parts;
  readonly #holders = new Map<number, { holding: Holding; journalled: Promise<void> }>();
  /** A slot's fence refuses an ended lease too, but only on the slots that the lease had shown. */
  readonly #endedLeases = new Recent<string>(ENDED_LEASES.maxEntries, ENDED_LEASES.maxAgeMs);
  readonly #expiryTimer = setInterval(() => this.#endExpired(), EXPIRY_CHECK_MS).unref();
  #closed: Promise<void> | undefined;

  constructor(parts: Parts) {
    this.id = parts.journal.nodeId;
    this.#parts = parts;
    for (const { holding } of parts.journal.slots.values()) {
      if (holding) this.#hold(holding.grant, Promise.resolve());
    }
    this.#endExpired();
  }

  state(): NodeState {
    const { capacity, sandboxes } = this.#parts;
    return {
      nodeId: this.id,
      capacity: { ...capacity },
      problem: this.#closed ? "The node is shutting down." : sandboxes.watch.problem,
      holdings: [...this.#holders.values()].map(({ holding }) => holding.grant),
      startsInFlight: sandboxes.startsInFlight,
    };
  }

  async slot(unchecked: SlotGrant): Promise<HeldSlot> {
    const grant = parse(SlotGrant, unchecked, "slot grant");
    this.#assertOurs(grant);
    const current = this.#holders.get(grant.slot);
    const isRepeat =
      current?.holding.grant.fence === grant.fence &&
      current.holding.grant.leaseId === grant.leaseId;
    const { holding, journalled } = isRepeat ? current : this.#admit(grant);
    await journalled;
    holding.signal.throwIfAborted();
    return holding;
  }

  sandbox(id: string): Sandbox | undefined {
    return this.#parts.sandboxes.find(id);
  }

  sandboxOf(grant: SlotGrant): Sandbox | undefined {
    return this.#parts.sandboxes.runningOf(grant);
  }

  prepareImage(
    image: ImageSpec,
    options: { timeoutMs: number; signal: AbortSignal; blobs: BlobSource },
  ): Promise<PreparedImage> {
    return this.#parts.images.prepare(image, options);
  }

  resize(slots: number): void {
    this.#parts.capacity.slots = parse(Settings.shape.slots.unwrap(), slots, "number of slots");
  }

  endLease(leaseId: string): Promise<void> {
    return this.#endLease(leaseId, "has ended");
  }

  close(): Promise<void> {
    this.#closed ??= this.#shutDown();
    return this.#closed;
  }

  #assertOurs({ leaseId, nodeId }: SlotGrant): void {
    if (this.#closed) throw leaseEnded(leaseId, "ended because its node was shut down");
    if (nodeId !== this.id) {
      throw new SlotpoolError(
        "invalid_request",
        `This grant is for ${nodeId}, but reached ${this.id}. Check the address that each advertises.`,
      );
    }
  }

  #admit(grant: SlotGrant): { holding: Holding; journalled: Promise<void> } {
    const { capacity, journal } = this.#parts;
    const { leaseId, slot, fence } = grant;
    const whyEnded = this.#endedLeases.get(leaseId);
    if (whyEnded !== undefined) throw leaseEnded(leaseId, whyEnded);
    if (fence <= (journal.slots.get(slot)?.fence ?? -1)) {
      throw leaseEnded(leaseId, `no longer holds slot ${slot} of ${this.id}`);
    }
    // The grant may have been made before the node shrank, so its holder should ask for another.
    if (slot >= capacity.slots) {
      throw leaseEnded(leaseId, `has slot ${slot}, but ${this.id} has only ${capacity.slots}`);
    }
    assertFits(capacity, grant.resources, 1);
    const old = this.#holders.get(slot)?.holding;
    const why = `lost slot ${slot} of ${this.id} to a later grant`;
    // A lease holds all its slots or none.
    if (old && old.grant.leaseId !== leaseId) void this.#endLease(old.grant.leaseId, why);
    old?.end(why);
    const expiresAtMs = Date.now() + grant.maxLifeMs;
    journal.slots.set(slot, { slot, fence, holding: { grant, expiresAtMs } });
    const journalled = journal.save();
    journalled.catch(() => this.#endLease(leaseId, "could not be written to the node's journal"));
    return this.#hold(grant, journalled);
  }

  #hold(
    grant: SlotGrant,
    journalled: Promise<void>,
  ): { holding: Holding; journalled: Promise<void> } {
    const holder = {
      holding: new Holding(grant, this.#parts.images, this.#parts.sandboxes),
      journalled,
    };
    this.#holders.set(grant.slot, holder);
    return holder;
  }

  /** Takes effect at once. If the journal misses it, a restart only revives a lease with no sandbox. */
  async #endLease(leaseId: string, why: string): Promise<void> {
    const { journal, logger } = this.#parts;
    if (this.#endedLeases.get(leaseId) === undefined) this.#endedLeases.set(leaseId, why);
    const holdings = [...this.#holders.values()]
      .map(({ holding }) => holding)
      .filter(({ grant }) => grant.leaseId === leaseId);
    if (holdings.length === 0) return;
    for (const { slot, fence } of holdings.map(({ grant }) => grant)) {
      this.#holders.delete(slot);
      journal.slots.set(slot, { slot, fence, holding: null });
    }
    for (const holding of holdings) holding.end(why);
    await journal.save().catch((error: unknown) => {
      logger?.warn({ leaseId, error: messageOf(error) }, "could not journal the end of a lease");
    });
  }

  #endExpired(): void {
    for (const { holding } of this.#parts.journal.slots.values()) {
      if (!holding || holding.expiresAtMs > Date.now()) continue;
      const { leaseId, maxLifeMs } = holding.grant;
      void this.#endLease(leaseId, `reached its maximum life of ${maxLifeMs / 1000} s`);
    }
  }

  async #shutDown(): Promise<void> {
    const { journal, reaper, sandboxes, logger } = this.#parts;
    clearInterval(this.#expiryTimer);
    // Lets `#closed` be set before any listener hears of it.
    await undefined;
    for (const { holding } of [...this.#holders.values()]) {
      void this.#endLease(holding.grant.leaseId, "ended because its node was shut down");
    }
    using scope = new Scope().abortAfter(SWEEP_TIMEOUT_MS, () => new Error("it took too long"));
    void sandboxes.whenEngineLost().then((problem) => scope.abort(new Error(problem)));
    try {
      // The sweep finds a container whose creation outlasted our wait for it.
      const removed = sandboxes.allGone().then(() => reaper.sweepNode(this.id));
      await abortable(removed, scope.signal);
    } catch (error) {
      logger?.warn({ error: messageOf(error) }, "left containers for the next start to remove");
    }
    reaper.stop();
    sandboxes.watch.close();
    await journal.close();
  }
}
