import { randomBytes } from "node:crypto";
import {
  type AcquireOptions,
  Announcement,
  type Lease,
  LeaseRequest,
  MAX_AHEAD,
  type Pool,
  type Prospect,
  type SlotGrant,
  SlotpoolError,
  type Waiting,
} from "@slotpool/protocol";
import type { z } from "zod";
import { assertFits, limitExceeded } from "./capacity.ts";
import type { Node } from "./types.ts";
import { parse } from "./util/parse.ts";
import { abortable, deferred, onAbort, Scope, sharedController } from "./util/waits.ts";

const MAX_WAITERS = 10_000;
/** A node drops a list of prospects that is not renewed. */
const RENEWAL_MS = 5000;
/** The holder is this very process, so the limit only catches a lease that was forgotten. */
const MAX_LIFE_MS = 7 * 24 * 3_600_000;

/** Follows the clock, as the scheduler's do, so that it is above those in a node's journal. */
let lastFence = 0;

interface Waiter {
  leaseId: string;
  request: z.output<typeof LeaseRequest>;
  onWait: AcquireOptions["onWait"];
  told?: Waiting;
  grant(grants: SlotGrant[]): void;
}

/** The only holder of a node's slots, which it grants first come first served. */
export class LocalPool implements Pool {
  readonly #node: Node;
  readonly #line = new Set<Waiter>();
  readonly #leases = new Map<string, SlotGrant[]>();
  readonly #announced = new Map<string, { images: Prospect[]; untilMs: number }>();
  readonly #closed = sharedController();
  readonly #timer = setInterval(() => this.#renew(), RENEWAL_MS).unref();

  constructor(node: Node) {
    this.#node = node;
  }

  async acquire(unchecked: LeaseRequest, { signal, onWait }: AcquireOptions = {}): Promise<Lease> {
    const request = parse(LeaseRequest, unchecked, "lease request");
    assertFits(this.#node.state().capacity, request.resources, request.slots);
    using scope = new Scope(this.#closed.signal, signal);
    scope.signal.throwIfAborted();
    if (this.#line.size >= MAX_WAITERS) {
      throw new SlotpoolError(
        "busy",
        `${MAX_WAITERS} leases are waiting already. Try again later.`,
      );
    }
    const leaseId = `lease-${randomBytes(8).toString("hex")}`;
    const granted = deferred<SlotGrant[]>();
    const waiter: Waiter = { leaseId, request, onWait, grant: granted.resolve };
    this.#line.add(waiter);
    try {
      this.#serve();
      const lease = await this.#open(leaseId, await abortable(granted.promise, scope.signal));
      scope.signal.throwIfAborted();
      return lease;
    } catch (error) {
      this.#line.delete(waiter);
      await this.#release(leaseId);
      throw error;
    }
  }

  /** Has the images prepared. Sandboxes are warmed only for the line, whose order is certain. */
  async announce(id: string, unchecked: Announcement): Promise<void> {
    const { prospects, ttlMs } = parse(Announcement, unchecked, "announcement");
    const images = prospects.map((prospect) => ({ ...prospect, count: 0 }));
    this.#announced.set(id, { images, untilMs: Date.now() + ttlMs });
    this.#serve();
  }

  async withdraw(id: string): Promise<void> {
    if (this.#announced.delete(id)) this.#serve();
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#announced.clear();
    this.#closed.abort(new SlotpoolError("cancelled", "The pool was closed."));
    this.#line.clear();
    await Promise.all([...this.#leases.keys()].map((leaseId) => this.#release(leaseId)));
  }

  async #open(leaseId: string, grants: SlotGrant[]): Promise<Lease> {
    const slots = await Promise.all(grants.map((grant) => this.#node.slot(grant)));
    const lost = sharedController();
    for (const { signal } of slots) {
      onAbort(signal, () => {
        if (!this.#leases.has(leaseId)) return;
        void this.#release(leaseId);
        lost.abort(signal.reason);
      });
    }
    return { id: leaseId, slots, signal: lost.signal, release: () => this.#release(leaseId) };
  }

  async #release(leaseId: string): Promise<void> {
    const ended = this.#leases.delete(leaseId) ? this.#node.endLease(leaseId) : undefined;
    this.#serve();
    await ended;
  }

  #renew(): void {
    if (this.#line.size + this.#announced.size === 0) return;
    for (const [id, { untilMs }] of this.#announced) {
      if (untilMs <= Date.now()) this.#announced.delete(id);
    }
    this.#serve();
  }

  /** Grants from the front of the line while there is room, and tells the rest why they wait. */
  #serve(): void {
    let reason: string | undefined;
    let place = 0;
    for (const waiter of this.#line) {
      reason ??= this.#reasonToWait(waiter);
      if (reason === undefined) {
        this.#grant(waiter);
        continue;
      }
      place += 1;
      if (waiter.told?.place === place && waiter.told.reason === reason) continue;
      waiter.told = { place, reason };
      waiter.onWait?.(waiter.told);
    }
    const queued = [...this.#line]
      .slice(0, MAX_AHEAD)
      .flatMap(({ request: { expects, resources, slots } }) =>
        expects ? { ...expects, resources, count: slots } : [],
      );
    const announced = [...this.#announced.values()].flatMap(({ images }) => images);
    this.#node.expect([...queued, ...announced.slice(0, MAX_AHEAD)]);
  }

  #reasonToWait({ request }: Waiter): string | undefined {
    const held = [...this.#leases.values()].flat().map(({ resources }) => resources);
    const wanted = Array(request.slots).fill(request.resources);
    const limit = limitExceeded(this.#node.state().capacity, [...held, ...wanted]);
    return limit && `waiting for the node's ${limit}`;
  }

  #grant(waiter: Waiter): void {
    const { leaseId, request } = waiter;
    const { tenant, resources } = request;
    const taken = new Set([...this.#leases.values()].flat().map(({ slot }) => slot));
    lastFence = Math.max(lastFence + 1, Date.now());
    const common = { leaseId, tenant, resources, nodeId: this.#node.id, nodeUrl: "" };
    const grants: SlotGrant[] = [];
    for (let slot = 0; grants.length < request.slots; slot++) {
      if (taken.has(slot)) continue;
      grants.push({ ...common, slot, fence: lastFence, maxLifeMs: MAX_LIFE_MS });
    }
    this.#line.delete(waiter);
    this.#leases.set(leaseId, grants);
    waiter.grant(grants);
  }
}
