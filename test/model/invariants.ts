import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { heldBy, isOver, recordsOf, type State } from "./state.ts";
import type { Records } from "./subject.ts";

/** The keys that `stateOf` reads, or that nothing implies. Any other key must be implied. */
const PRIMARY =
  /^(pool|nodes:(seen|lost|drained)|runners:seen|runs:admitted|(node|lease|run|ticket):[^:]+)$/;
/** Their members are implied, but not their scores or values. */
const MEMBERS_ONLY =
  /^lane:|:(free|deadlines|changed|capacity|failures|secrets)$|^runs(:ended)?$|^tenant:.*:runs$/;
const COUNTERS = /^(used|waiting)/;

/** What the counters and indexes should hold, as values by "<key> <field>". */
class Implied extends Map<string, string> {
  put(name: string, field: string | number, value: unknown = ""): void {
    this.set(`${name} ${field}`, String(value));
  }

  count(name: string, field: string, by: number): void {
    if (by !== 0) this.put(name, field, Number(this.get(`${name} ${field}`) ?? 0) + by);
  }
}

/** What holds between any two scripts. `stateOf` has checked that each rollout is in one place. */
export function checkRecords(records: Records, state: State): void {
  const implied = new Implied();
  implyLeases(implied, records, state);
  implyNodes(implied, records, state);
  implyRuns(implied, records, state);
  for (const runnerId of Object.keys(state.runners)) implied.put("runners:capacity", runnerId);

  for (const [name, fields] of Object.entries(records)) {
    const [isPrimary, isMembersOnly] = [PRIMARY.test(name), MEMBERS_ONLY.test(name)];
    for (const field in fields) {
      if (isPrimary && !COUNTERS.test(field)) continue;
      const [fact, value] = [`${name} ${field}`, isMembersOnly ? "" : fields[field]];
      const due = implied.get(fact);
      if (due !== value)
        assert.fail(`${fact} is "${value}", but the records imply ${due ?? "none"}`);
      implied.delete(fact);
    }
  }
  assert(implied.size === 0, `The records imply what is missing: ${[...implied].join("; ")}`);
}

const laneNames = new Map<string, string>();

function implyLane(implied: Implied, demand: string, id: string): void {
  const name = laneNames.get(demand) ?? `lane:${createHash("sha1").update(demand).digest("hex")}`;
  laneNames.set(demand, name);
  implied.put("lanes", demand);
  implied.put(name, id);
}

function implyLeases(implied: Implied, records: Records, state: State): void {
  for (const id of Object.keys(state.ended)) {
    assert(records[`lease:${id}`]?.expires === "", `Ended lease ${id} is kept for ever`);
  }
  for (const [id, { need, seats, attempt, claim, adopted }] of Object.entries(state.leases)) {
    const { demand, expires } = records[`lease:${id}`] ?? {};
    assert(expires === undefined, `Redis will drop live lease ${id}`);
    implied.put("leases:deadlines", id);
    if (!seats) {
      implyLane(implied, String(demand), id);
      implied.count("pool", "waitingLeases", 1);
      continue;
    }
    // An adopted lease has lost its request. It is checked against what its holder knows.
    assert(adopted || seats.length === need.slots, `Lease ${id} is not all or none`);
    for (const { nodeId, slot, fence } of seats) {
      const holders = `node:${nodeId}:holders`;
      assert(!implied.has(`${holders} ${slot}`), `Slot ${slot} of ${nodeId} has two holders`);
      assert(Number(records[`node:${nodeId}:fences`]?.[slot]) === fence, `${id} is fenced off`);
      assert(nodeId in state.heardAtMs, `${id} is on ${nodeId}, which can never be lost`);
      implied.put(holders, slot, id);
      implied.count(`node:${nodeId}`, "usedSlots", 1);
      implied.count(`node:${nodeId}`, "usedMilliCpus", need.milliCpus);
      implied.count(`node:${nodeId}`, "usedMemoryMiB", need.memoryMiB);
      implied.count("tenants:slots", need.tenant, 1);
    }
    if (!attempt) continue;
    assert(attempt.runId in state.runs, `Attempt ${id} has no run`);
    implied.put(`run:${attempt.runId}:attempts`, attempt.rollout, id);
    if (claim) implied.count("runners:busy", claim.runnerId, 1);
    else implied.put("attempts:unclaimed", id);
    if (!claim && records["attempts:outbox"]?.[id] === "") implied.put("attempts:outbox", id);
  }
}

function implyNodes(implied: Implied, records: Records, state: State): void {
  for (const [id, { slots }] of Object.entries(state.nodes)) {
    implied.put("nodes:changed", id);
    for (let slot = 0; slot < slots; slot++) {
      if (!implied.has(`node:${id}:holders ${slot}`)) implied.put(`node:${id}:free`, slot);
    }
  }
  for (const id of [...Object.keys(state.heardAtMs), ...Object.keys(state.lostAtMs)]) {
    const name = `node:${id}:fences`;
    for (const [slot, fence] of Object.entries(records[name] ?? {})) implied.put(name, slot, fence);
  }
}

function implyRuns(implied: Implied, records: Records, state: State): void {
  for (const [id, { runId, next, stop, demand, failure }] of recordsOf(records, "ticket")) {
    assert(String(runId) in state.runs && Number(next) < Number(stop), `Ticket ${id} is a stray`);
    implied.put(`run:${runId}:tickets`, id, stop);
    if (failure) implied.put("tickets:failed", id);
    else implyLane(implied, String(demand), id);
  }
  for (const [id, run] of Object.entries(state.runs)) {
    const { state: stated, isSummary, tenant } = records[`run:${id}`] ?? {};
    assert(isOver(run) === (stated === "finished" || stated === "cancelled"), `${id} is ${stated}`);
    implied.put("runs", id);
    implied.put(`tenant:${tenant}:runs`, id);
    implied.put(isOver(run) ? "runs:ended" : "runs:live", id);
    if (!isOver(run)) implied.put(`run:${id}:secrets`, "value");
    if (stated === "running" && run.abandonAfterMs < Infinity) implied.put("runs:deadlines", id);
    const results = `run:${id}:results`;
    for (const [at, rollout] of Object.entries(records[results] ?? {})) {
      if (Number(rollout) < run.rollouts.length) implied.put(results, at, rollout);
    }
    for (const [rollout, { place, failures }] of run.rollouts.entries()) {
      assert(failures < run.maxAttempts, `Rollout ${rollout} of ${id} has too many attempts`);
      assert(place !== "waiting" || !run.isCancelled, `Cancelled run ${id} is still in the line`);
      if (place === "waiting") implied.count("pool", "waitingRollouts", 1);
      if (place === "recorded" && !isSummary) implied.put(`run:${id}:recorded`, rollout);
      if (place !== "recorded" && failures > 0) implied.put(`run:${id}:failures`, rollout);
    }
  }
}

/** What holds from one script to the next. */
export class History {
  /** By slot. It outlives any loss of Redis, as a node's own does. */
  private readonly fences = new Map<string, number>();
  private last: { records: Records; state: State } | undefined;

  /** Redis has forgotten some of the past, so the next state need not follow from the last. */
  noteLoss(): void {
    this.last = undefined;
  }

  check(records: Records, state: State, quotas: Record<string, number>): void {
    const { last } = this;
    this.last = { records, state };
    if (!last) return;
    assert(state.clockMs >= last.state.clockMs, "The pool clock ran backwards");
    for (const id of Object.keys(last.state.ended)) {
      assert(id in state.ended, `Ended lease ${id} has returned`);
    }
    for (const [id, { seats, adopted }] of Object.entries(state.leases)) {
      if (seats && !adopted && !last.state.leases[id]?.seats) this.checkGrant(state, id, quotas);
    }
    for (const id of Object.keys(state.runs)) {
      for (const [at, rollout] of Object.entries(last.records[`run:${id}:results`] ?? {})) {
        assert(records[`run:${id}:results`]?.[at] === rollout, `Result ${at} of ${id} has changed`);
      }
    }
  }

  /** Only a grant is bound by limits: a node may shrink, or a quota fall, under what is held. */
  private checkGrant(state: State, id: string, quotas: Record<string, number>): void {
    const { need, seats } = state.leases[id] ?? assert.fail();
    const { tenant } = need;
    assert(heldBy(state, { tenant }).slots <= (quotas[tenant] ?? Infinity), `${id} is over quota`);
    for (const { nodeId, slot, fence } of seats ?? []) {
      const [node, held] = [state.nodes[nodeId], heldBy(state, { nodeId })];
      assert(node && slot < node.slots, `${id} has a slot that ${nodeId} lacks`);
      for (const what of ["slots", "milliCpus", "memoryMiB"] as const) {
        assert(need[what] === 0 || held[what] <= node[what], `${id} overfills ${nodeId}'s ${what}`);
      }
      const name = `${nodeId} ${slot}`;
      assert(fence > (this.fences.get(name) ?? 0), `The fence of ${name} did not rise for ${id}`);
      this.fences.set(name, fence);
    }
  }
}
