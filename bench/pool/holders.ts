import { randomUUID } from "node:crypto";
import { SchedulerClient } from "@slotpool/client";
import type { LeaseReply, LeaseRequest, SlotGrant } from "@slotpool/protocol";
import { LeaseRenewer } from "../../packages/client/src/scheduler/lease-renewer.ts";
import { API_KEY } from "../lib/daemons.ts";
import type { Connection } from "./connection.ts";
import { IMAGES, type SimulatedNode } from "./simulated-node.ts";

/** As `RemotePool` polls. */
const POLL_MS = 10_000;
const LEASES_PER_CLIENT = 1000;
const LEASES_PER_TURN = 50;
const TASKS = 1000;
const GROUP = 8;

interface Client {
  /** The oldest comes first. */
  leases: Map<string, SlotGrant>;
  renewer: LeaseRenewer;
}

/** Outside the renewer's own handling of errors, so that it ends the process. */
const fail = (error: Error): void => void Promise.reject(error);

/** As `slotpool eval` asks: in groups, each for its own task's sandbox. */
function requestAt(turn: number): LeaseRequest {
  const task = Math.floor(turn / GROUP) % TASKS;
  const image = IMAGES[task % IMAGES.length] as (typeof IMAGES)[number];
  return { slots: 1, expects: { image, sandbox: { env: { TASK: `${task}` } }, setupMs: 600_000 } };
}

/** The clients of a pool, who take leases of one slot and keep them alive as the SDK does. */
export class Holders {
  private readonly clients: Client[];
  private readonly nodes: ReadonlyMap<string, SimulatedNode>;
  private asked = 0;
  private taken = 0;
  released = 0;

  constructor(url: string, nodes: readonly SimulatedNode[], mostHeld: number) {
    this.nodes = new Map(nodes.map((node) => [node.nodeId, node]));
    const length = Math.ceil(mostHeld / LEASES_PER_CLIENT);
    const scheduler = new SchedulerClient({ url, apiKey: API_KEY });
    this.clients = Array.from({ length }, () => ({
      leases: new Map(),
      renewer: new LeaseRenewer(scheduler),
    }));
  }

  private clientAt(turn: number): Client {
    // In runs, so that the clients begin, and so renew, out of step.
    return this.clients[Math.floor(turn / LEASES_PER_TURN) % this.clients.length] as Client;
  }

  /** Waits in the line for as long as it takes. */
  async acquire(scheduler: Connection): Promise<void> {
    const path = `/v1/leases/${randomUUID()}?waitMs=${POLL_MS}`;
    const request = requestAt(this.asked++);
    for (;;) {
      const reply = await scheduler.call<LeaseReply>("PUT", path, request);
      if (reply.state !== "granted") continue;
      const [grant] = reply.grants as [SlotGrant];
      this.nodes.get(grant.nodeId)?.admit(grant);
      const { leases, renewer } = this.clientAt(this.taken++);
      leases.set(grant.leaseId, grant);
      renewer.add(grant.leaseId, reply.ttlMs, { grants: reply.grants, onEnd: fail });
      return;
    }
  }

  async releaseOldest(scheduler: Connection): Promise<void> {
    const { leases, renewer } = this.clientAt(this.released++);
    const [grant] = leases.values();
    if (!grant) throw new Error("There is no lease to release.");
    leases.delete(grant.leaseId);
    renewer.remove(grant.leaseId);
    this.nodes.get(grant.nodeId)?.release(grant.leaseId);
    await scheduler.call("DELETE", `/v1/leases/${grant.leaseId}`);
  }
}
