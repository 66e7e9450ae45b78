import assert from "node:assert/strict";
import type { HeldLease, SlotGrant } from "@slotpool/protocol";
import type { CheckedPool } from "./checked-pool.ts";
import { type Amounts, seatsOf } from "./state.ts";
import type { ArgsOf, Backup, ReplyOf, ScriptName, Subject } from "./subject.ts";

export const NODE_IDS = ["n0", "n1"];
export const RUNNER_IDS = ["r0", "r1"];
export const LEASE_TTL_MS = 20_000;
export const MAX_WAITING = 8;

/** The scripts that a stalled scheduler may run long after their time. */
const MAY_COME_LATE =
  /^(askLease|grant|refuse|release|reportNode|renew|reclaim|claim|return|record)/;

export interface Host extends Amounts {
  problem?: string;
  /** By slot, as are its fences. */
  holdings: Map<number, SlotGrant>;
  fences: Map<number, number>;
}

export interface StoredRun {
  request: ArgsOf<"createRun">;
  isCancelled: boolean;
  results: Set<number>;
  end?: ArgsOf<"addEndedRuns">["runs"][number];
}

/** Everything outside Redis: nodes, runners, holders and the store. Each knows what it was told. */
export class World {
  readonly hosts = new Map<string, Host>();
  readonly runners = new Map([["r0", 3]]);
  readonly requests = new Map<string, ArgsOf<"askLease">>();
  readonly holders = new Map<string, HeldLease>();
  readonly store = { runs: new Map<string, StoredRun>(), drained: new Set<string>() };
  readonly reader: ReturnType<Subject["newReader"]>;
  /** Calls that may be made, or made again, at any later step. */
  delayed: { name: ScriptName; send(): Promise<unknown> }[] = [];
  backup: Backup | undefined;
  /** Whether each call of this step is made twice. */
  repeats = false;
  private ids = 0;

  constructor(readonly pool: CheckedPool) {
    this.reader = pool.subject.newReader();
    for (const nodeId of NODE_IDS) {
      const amounts = { slots: 3, milliCpus: 3000, memoryMiB: 3072 };
      this.hosts.set(nodeId, { ...amounts, holdings: new Map(), fences: new Map() });
    }
  }

  newId(kind: string): string {
    return `${kind}-${++this.ids}`;
  }

  host(nodeId: string): Host {
    return this.hosts.get(nodeId) ?? assert.fail(`No host ${nodeId}`);
  }

  send<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    if (MAY_COME_LATE.test(name)) this.delay(name, args);
    return this.repeats ? this.pool.runTwice(name, args) : this.pool.run(name, args);
  }

  delay<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): void {
    const { pool } = this;
    // The quota is a setting, so even a late call has today's.
    const quota = (): object =>
      "placement" in args ? { quota: pool.quotas[JSON.parse(args.demand).tenant] } : {};
    this.delayed.push({ name, send: () => pool.run(name, { ...args, ...quota() }) });
  }

  /** The holder of a new grant starts sandboxes on the first `started` of its slots. */
  hold(held: HeldLease, started: number): void {
    this.holders.set(held.grants[0]?.leaseId ?? assert.fail("A lease with no slot"), held);
    for (const grant of held.grants.slice(0, started)) {
      const { holdings, fences } = this.host(grant.nodeId);
      if (grant.fence < (fences.get(grant.slot) ?? 0)) continue;
      fences.set(grant.slot, grant.fence);
      holdings.set(grant.slot, grant);
    }
  }

  async reportNode(nodeId: string): Promise<void> {
    const { slots, milliCpus, memoryMiB, problem, holdings } = this.host(nodeId);
    const overcommit = { cpuOvercommit: 1, memoryOvercommit: 1 };
    const capacity = {
      slots,
      cpus: milliCpus / 1000,
      memoryMiB,
      architecture: "amd64",
      ...overcommit,
    };
    const { endedLeaseIds } = await this.send("reportNode", {
      nodeId,
      url: `http://${nodeId}.invalid`,
      capacity: JSON.stringify(capacity),
      slots,
      milliCpus,
      memoryMiB,
      problem,
      starting: 0,
      leaseTtlMs: LEASE_TTL_MS,
      holdings: [...holdings.values()],
    });
    for (const [slot, { leaseId }] of holdings) {
      if (!endedLeaseIds.includes(leaseId)) continue;
      const { fence } = holdings.get(slot) ?? assert.fail();
      const seats = this.pool.state.leases[leaseId]?.seats ?? [];
      const isHeld = seats.some(
        (it) => it.nodeId === nodeId && it.slot === slot && it.fence === fence,
      );
      assert(!isHeld, `${nodeId} was told to end ${leaseId}, which holds its slot`);
      holdings.delete(slot);
    }
  }

  /** A runner's report, or with no id the renewal of the leases that are not attempts. */
  async renew(runnerId?: string): Promise<void> {
    const mine = [...this.holders].filter(([, { attempt }]) => attempt?.runnerId === runnerId);
    const leaseIds = mine.map(([id]) => id);
    const capacity = this.runners.get(runnerId ?? "") ?? 0;
    if (leaseIds.length === 0 && !this.runners.has(runnerId ?? "")) return;
    const { stop, unknown } = await (runnerId
      ? this.send("reportRunner", { runnerId, capacity, leaseIds })
      : this.send("renewLeases", { leaseIds }));
    for (const id of leaseIds) {
      const code = stop.find(({ leaseId }) => leaseId === id)?.error.code;
      // A cancelled attempt still posts its result.
      if (code && code !== "cancelled") this.holders.delete(id);
      else if (!unknown.includes(id)) this.checkHolder(id);
    }
    const leases = mine.filter(([id]) => unknown.includes(id)).map(([, held]) => held);
    if (leases.length > 0) await this.send("reclaimLeases", { leases, leaseTtlMs: LEASE_TTL_MS });
  }

  /** Everybody says what it holds. `first` picks who starts. */
  async heartbeats(first: number): Promise<void> {
    const turns = [
      ...NODE_IDS.map((nodeId) => () => this.reportNode(nodeId)),
      ...[...RUNNER_IDS, undefined].map((runnerId) => () => this.renew(runnerId)),
    ];
    if (first % 2 === 1) turns.reverse();
    const at = first % turns.length;
    for (const turn of [...turns.slice(at), ...turns.slice(0, at)]) await turn();
  }

  /** A holder that is told to go on has all that it thinks it has. */
  checkHolder(id: string): void {
    const { grants, attempt } = this.holders.get(id) ?? assert.fail(`No holder of ${id}`);
    const lease = this.pool.state.leases[id];
    const rollout = attempt ? { runId: attempt.runId, rollout: attempt.rollout } : null;
    const known = { id, seats: seatsOf(grants), attempt: rollout };
    assert.deepEqual({ id, seats: lease?.seats, attempt: lease?.attempt }, known);
  }

  /** The store has a result before Redis does. `isDelayed` stalls the scheduler between the two. */
  async record(args: ArgsOf<"recordResults">, isDelayed = false): Promise<void> {
    const stored = this.store.runs.get(args.runId) ?? assert.fail(`No stored ${args.runId}`);
    for (const rollout of args.rollouts) stored.results.add(rollout);
    if (isDelayed) return this.delay("recordResults", args);
    const { run } = await this.send("recordResults", args);
    if (run?.endedAtMs !== undefined) stored.end ??= { ...run, endedAtMs: run.endedAtMs };
  }

  async recordFailedTickets(): Promise<void> {
    for (;;) {
      const { ticket } = await this.pool.subject.run("readFailedTicket", { limit: 2 });
      if (!ticket) break;
      const { runId, from, failure, earlierFailures } = ticket;
      const rollouts = earlierFailures.map(({ length: failures }, offset) => {
        const read = { place: "failed", failures, cause: failure.cause };
        assert.deepEqual(read, this.pool.model.rollout(runId, from + offset));
        return from + offset;
      });
      assert(rollouts.length > 0, "A failed ticket is empty");
      await this.record({ runId, rollouts });
    }
  }

  /** Advances the pool clock by `stepMs`, after an outage that must not count. */
  async tick(stepMs: number, outageMs = 0): Promise<void> {
    this.pool.subject.passTime(stepMs + outageMs);
    const rules = { maxStepMs: stepMs, nodeLostMs: 60_000, nodeForgottenMs: 600_000, limit: 100 };
    for (const { runId } of (await this.pool.run("tick", rules)).abandoned) {
      (this.store.runs.get(runId) ?? assert.fail(`No stored ${runId}`)).isCancelled = true;
    }
    if (this.repeats) await this.pool.runTwice("tick", rules);
  }
}
