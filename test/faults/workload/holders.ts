// Clients that hold plain leases: one that behaves but repeats itself, and one that does not.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { SchedulerClient } from "@slotpool/client";
import { hasCause, type LeaseRequest, type SlotGrant, toWireError } from "@slotpool/protocol";
import { LeaseRenewer } from "../../../packages/client/src/scheduler/lease-renewer.ts";
import type { Facts } from "../checker/facts.ts";
import { type Cluster, SLOTS_PER_NODE } from "../cluster/cluster.ts";
import type { EntryOf, History } from "../history.ts";
import { type Random, until } from "../util.ts";
import { type Answer, NodeCalls } from "./node-calls.ts";

const POLL_MS = 2000;
/** In a row, since a node's report can overtake any one of them. */
export const LATE_ARRIVALS = 3;

interface Held {
  id: string;
  request: LeaseRequest;
  slots: [NodeCalls, ...NodeCalls[]];
  sinceMs: number;
  stopRenewing(): void;
}

export interface HolderOptions {
  cluster: Cluster;
  history: History;
  facts: Facts;
  random: Random;
  /** Aborts when no more leases are wanted. */
  signal: AbortSignal;
}

export class Holder {
  readonly #scheduler: SchedulerClient;
  readonly #renewer: LeaseRenewer;

  constructor(private readonly options: HolderOptions) {
    this.#scheduler = options.cluster.client(options.random.between(0, 1));
    this.#renewer = new LeaseRenewer(this.#scheduler);
  }

  /** Holds one to three slots for a while, again and again, and sends every request twice. */
  async behave(): Promise<void> {
    const { random, signal, history } = this.options;
    await this.#acquire({ slots: 2 * SLOTS_PER_NODE + 1 });
    while (!signal.aborted) {
      const lease = await this.#acquire({ slots: random.between(1, 3) });
      if (!lease) continue;
      const { id, request, sinceMs } = lease;
      const untilMs = Date.now() + random.between(2000, 15_000);
      await Promise.all(lease.slots.map((slot) => this.#use(lease, slot, untilMs)));
      const again = await this.#scheduler.askLease(id, request, { waitMs: 0 }).catch(() => {});
      if (again?.state === "granted") {
        const effects = [lease.slots.map(({ grant }) => grant), again.grants].map(describeGrants);
        history.record({ type: "repeat", of: "lease", id, sinceMs, effects });
      }
      lease.stopRenewing();
      await this.#scheduler.releaseLease(id);
      await this.#scheduler.releaseLease(id);
    }
  }

  /** Takes a slot and loses it, in each way in turn. */
  async misbehave(): Promise<void> {
    const ways = [...Array(LATE_ARRIVALS).fill(this.#arriveLate), this.#oversleep, this.#vanish];
    for (let turn = 0; !this.options.signal.aborted; turn++) {
      const lease = await this.#acquire({ slots: 1 });
      if (lease) await ways[turn % ways.length]?.call(this, lease);
    }
  }

  /** The node has never heard of this lease, so nothing but the fence can stop it. */
  async #arriveLate({ id, slots: [slot], stopRenewing }: Held): Promise<void> {
    stopRenewing();
    await this.#scheduler.releaseLease(id);
    if (!(await this.#successorOf(slot))) return;
    // A start alone would hide a broken fence: the node's next report ends it before it answers.
    await this.#touch(slot, "preparation", slot.prepare(randomUUID()));
    await this.#touch(slot, "start", slot.start(randomUUID()));
  }

  async #oversleep({ slots: [slot], stopRenewing }: Held): Promise<void> {
    const { id } = await slot.start(randomUUID());
    stopRenewing();
    if (!(await this.#successorOf(slot))) return;
    // If either gets into the successor's sandbox, that rollout's reward shows it too.
    if (id) await this.#touch(slot, "command", slot.exec(id, "late", "echo late >>/app/marks"));
    await this.#touch(slot, "start", slot.start(randomUUID()));
  }

  async #vanish({ slots: [slot], stopRenewing }: Held): Promise<void> {
    await slot.start(randomUUID());
    stopRenewing();
    await this.#successorOf(slot);
  }

  /** Waits for a later grant of the slot to have a sandbox. False if the workload ends first. */
  async #successorOf({ grant }: NodeCalls): Promise<boolean> {
    const { facts, signal } = this.options;
    const isTaken = (): boolean => facts.successionMs(grant) < Infinity;
    await until(`the slot of ${grant.leaseId} to be used again`, () => signal.aborted || isTaken());
    return isTaken();
  }

  async #touch(
    { grant: { leaseId, nodeId, slot, fence } }: NodeCalls,
    by: EntryOf<"touch">["by"],
    answer: Promise<Answer>,
  ): Promise<void> {
    const sentAtMs = Date.now();
    const accepted = !(await answer).error;
    const seat = { nodeId, slot, fence };
    this.options.history.record({ type: "touch", leaseId, seat, by, accepted }, sentAtMs);
  }

  async #use(lease: Held, slot: NodeCalls, untilMs: number): Promise<void> {
    const { history, signal } = this.options;
    const { id: leaseId, sinceMs } = lease;
    const startId = randomUUID();
    const starts = [await slot.start(startId), await slot.start(startId)];
    const sandboxIds = starts.flatMap(({ id }) => id ?? []);
    history.record({ type: "repeat", of: "start", id: startId, sinceMs, effects: sandboxIds });
    const [sandboxId] = sandboxIds;
    if (sandboxId === undefined) return;

    for (let turn = 0; Date.now() < untilMs && !signal.aborted; turn++) {
      const id = `turn-${turn}`;
      const command = `echo ran >>/app/${id}; sleep 1`;
      await slot.exec(sandboxId, id, command);
      await slot.exec(sandboxId, id, command);
      const { error, stdout } = await slot.exec(sandboxId, `read-${turn}`, `cat /app/${id}`);
      if (error?.code === "sandbox_ended") {
        return history.record({ type: "loss", leaseId, sinceMs, message: error.message });
      }
      const effects = stdout.split("\n").filter(Boolean);
      history.record({ type: "repeat", of: "command", id: `${sandboxId} ${id}`, sinceMs, effects });
      if (error) await sleep(POLL_MS);
    }
  }

  /** Returns nothing if it is refused, or is no longer wanted. */
  async #acquire({ slots }: { slots: number }): Promise<Held | undefined> {
    const { cluster, history, signal } = this.options;
    const id = `lease-${randomUUID()}`;
    const request = { slots, tenant: "holders" };
    const fits = slots <= 2 * SLOTS_PER_NODE;
    try {
      for (let waitMs = 0; !signal.aborted; waitMs = POLL_MS) {
        const sinceMs = Date.now();
        const reply = await this.#scheduler.askLease(id, request, { waitMs });
        if (reply.state === "waiting") {
          history.record({ type: "wait", id, place: reply.place, reason: reply.reason });
          if (fits) continue;
        }
        history.record({ type: "answer", id, fits, error: null });
        if (reply.state === "waiting") break;
        const calls = reply.grants.map((grant) => new NodeCalls(grant, cluster.apiKey));
        // A lease that ends shows at the node, as a sandbox that is gone.
        this.#renewer.add(id, reply.ttlMs, { grants: reply.grants, onEnd: () => {} });
        const stopRenewing = (): void => this.#renewer.remove(id);
        return { id, request, slots: calls as Held["slots"], sinceMs, stopRenewing };
      }
      await this.#scheduler.releaseLease(id);
    } catch (error) {
      if (!hasCause(error, "never_fits", "lease_ended", "busy")) throw error;
      history.record({ type: "answer", id, fits, error: toWireError(error) });
    }
    return undefined;
  }
}

function describeGrants(grants: SlotGrant[]): string {
  const seats = grants.map(({ nodeId, slot, fence }) => `${nodeId}/${slot}@${fence}`);
  return seats.sort().join(" ");
}
