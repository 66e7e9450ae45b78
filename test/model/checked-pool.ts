import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import type { SlotGrant } from "@slotpool/protocol";
import { checkRecords, History } from "./invariants.ts";
import { Model } from "./model.ts";
import { isSeated, RULES } from "./rules.ts";
import { type State, stateOf } from "./state.ts";
import type { ArgsOf, Records, ReplyOf, ScriptName, Subject } from "./subject.ts";

/** Runs scripts, and checks each one's reply and all of Redis against the model and invariants. */
export class CheckedPool {
  readonly quotas: Record<string, number> = {};
  readonly log: unknown[][] = [];
  records: Records = {};
  /** As of the last script. Only `run` may change it. */
  model: Model;
  private readonly history = new History();
  private hasLostData = false;

  constructor(
    readonly subject: Subject,
    readonly reach: (transition: string) => void,
  ) {
    this.model = new Model(stateOf({}), reach);
  }

  get state(): State {
    return this.model.state;
  }

  /** Takes Redis as it is, after something that the model does not predict. */
  async resume(hasLostData: boolean): Promise<void> {
    this.hasLostData = hasLostData;
    this.history.noteLoss();
    const records = await this.subject.read();
    this.accept(records, stateOf(records));
  }

  async run<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    const { subject, model, records: before } = this;
    const entry: unknown[] = [name, args];
    this.log.push(entry);
    const [reply, records] = await subject.runAndRead(name, args);
    entry.push(reply);
    const after = stateOf(records);
    this.accept(records, after);

    const shown = grantsShownIn(args);
    if (
      name === "reclaimLeases" ||
      (this.hasLostData && !shown.every((it) => isSeated(model.state, it)))
    ) {
      this.checkAdoption(model.state, after, shown);
      return reply;
    }
    const rule = RULES[name] ?? assert.fail(`The model has no rule for ${name}`);
    const expected = rule(model, args, { nowMs: subject.nowMs, before, after });
    assert.deepEqual(partOf(reply, expected), expected);
    assert.deepEqual(after, model.state);
    const { state: outcome = reply } = Object(reply);
    if (typeof outcome !== "object") this.reach(`${name}: ${outcome}`);
    return reply;
  }

  /** As after a lost reply. The second must change nothing. */
  async runTwice<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    await this.run(name, args);
    const once = stateOf(this.records);
    const reply = await this.run(name, args);
    assert.deepEqual(this.state, once);
    this.reach(`${name} twice`);
    return reply;
  }

  private accept(records: Records, state: State): void {
    checkRecords(records, state);
    this.history.check(records, state, this.quotas);
    this.records = records;
    this.model = new Model(state, this.reach);
  }

  /** The model does not predict what is adopted, but bounds what an adoption may give and take. */
  private checkAdoption(before: State, after: State, shown: SlotGrant[]): void {
    const shownIds = new Set(shown.map(({ leaseId }) => leaseId));
    for (const [leaseId, { seats }] of Object.entries(after.leases)) {
      for (const seat of seats ?? []) {
        if (isSeated(before, { leaseId, ...seat })) continue;
        const grant = { leaseId, ...seat };
        const isShown = shown.some((it) => isDeepStrictEqual(partOf(it, grant), grant));
        assert(isShown, `${leaseId} was given a slot that nobody showed`);
        assert(before.clockMs < before.adoptsUntilMs, `${leaseId} was adopted too late`);
        assert(after.settlesAtMs > 0, "An adoption did not hold grants back");
        this.reach("a slot is adopted");
      }
    }
    for (const [id, { seats, attempt }] of Object.entries(before.leases)) {
      if (id in after.leases || shownIds.has(id)) continue;
      const isOutranked = seats?.some(({ nodeId, slot, fence }) =>
        shown.some((it) => it.nodeId === nodeId && it.slot === slot && it.fence > fence),
      );
      const hasRival = Object.entries(after.leases).some(
        ([other, lease]) =>
          attempt && shownIds.has(other) && isDeepStrictEqual(lease.attempt, attempt),
      );
      assert(isOutranked || hasRival, `An adoption ended ${id}, which was not in its way`);
      this.reach(
        isOutranked ? "a later grant displaces a lease" : "an attempt displaces its rival",
      );
    }
  }
}

function grantsShownIn(args: object): SlotGrant[] {
  const { holdings = [], leases = [] }: Partial<ArgsOf<"reportNode"> & ArgsOf<"reclaimLeases">> =
    args;
  return [...holdings, ...leases.flatMap(({ grants }) => grants)];
}

/** Leaves out of `value` the fields that `shape` lacks. */
function partOf(value: unknown, shape: unknown): unknown {
  if (typeof value !== "object" || typeof shape !== "object" || !value || !shape) return value;
  if (Array.isArray(value)) return value.map((item, at) => partOf(item, Object(shape)[at]));
  return Object.fromEntries(
    Object.entries(shape).map(([field, part]) => [field, partOf(Object(value)[field], part)]),
  );
}
