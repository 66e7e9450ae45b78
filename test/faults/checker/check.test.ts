import { failedResult, type RecordedResult, SlotpoolError } from "@slotpool/protocol";
import { expect, test } from "vitest";
import type { Entry, Event, Scope } from "../history.ts";
import { check } from "./check.ts";
import { figuresOf } from "./figures.ts";

const at = (seconds: number, event: Event): Entry => ({ ...event, atMs: seconds * 1000 });
const seat = (fence: number, slot = 0, nodeId = "n1") => ({ nodeId, slot, fence });
const grant = (seconds: number, leaseId: string, taken = seat(seconds), epoch = "e1") =>
  at(seconds, { type: "grant", leaseId, seats: [taken], epoch });
const end = (seconds: number, leaseId: string) =>
  at(seconds, { type: "end", leaseId, epoch: "e1" });
const container = (seconds: number, action: "start" | "die", leaseId: string, nodeId = "n1") =>
  at(seconds, { type: "container", action, nodeId, id: `of-${leaseId}`, leaseId });

const handover = (seconds: number, type: "taken" | "given-up", id: string, leaseId = "") =>
  at(seconds, { type, id, leaseId });

/** A lease and its sandbox, from start to end. */
function lease(id: string, from: number, to: number, taken = seat(from)): Entry[] {
  return [
    grant(from, id, taken),
    container(from, "start", id, taken.nodeId),
    container(to, "die", id, taken.nodeId),
    end(to, id),
  ];
}

function attempt(id: string, from: number, to: number): Entry[] {
  return [
    at(from, { type: "attempt", leaseId: id, rollout: "r#0" }),
    at(from, { type: "claim", leaseId: id, runnerId: "runner1" }),
    ...lease(id, from, to),
  ];
}

/** It hits lease "a". */
function fault(scope: Scope, from: number, to: number, victim = {}): Entry[] {
  const [id, name] = [from, `kill-${scope}`];
  return [
    at(from, { type: "fault", id, name, scope, ...victim, inFlight: ["a"] }),
    at(to, { type: "healed", id }),
    at(to, { type: "recovered", id }),
  ];
}

const LOST = failedResult("agent", new SlotpoolError("node_lost", "Lost."));
const REJECTED = failedResult("agent", new SlotpoolError("model_rejected", "No key."));

function result(changes = {}, earlierAttempts = 0, index = 0): RecordedResult {
  return {
    version: 1,
    group: 0,
    index,
    taskName: "task",
    result: { ...LOST, failure: null, reward: 0, ...changes },
    earlierFailures: Array(earlierAttempts).fill(LOST.failure),
    files: null,
  };
}

/** A run of one rollout that should get 0 from its verifier. */
function run(followed: RecordedResult[], listed = followed, stored = followed): Entry[] {
  const groups = [{ rollouts: 1, reward: 0, wrecks: false }];
  return [
    at(0, { type: "run", runId: "r", maxAttempts: 3, groups }),
    ...followed.map((recorded) => at(1, { type: "followed", runId: "r", recorded })),
    at(2, { type: "kept", runId: "r", listed, stored }),
  ];
}

const touch = (seconds: number, accepted: boolean) =>
  at(seconds, { type: "touch", leaseId: "old", seat: seat(0), by: "start", accepted });
const repeat = (of: "lease" | "start" | "command", ...effects: string[]) =>
  at(9, { type: "repeat", of, id: "b", sinceMs: 0, effects });
const answer = (fits: boolean, message?: string) =>
  at(1, { type: "answer", id: "a", fits, error: message ? { code: "never_fits", message } : null });
const loss = at(100, { type: "loss", leaseId: "a", sinceMs: 1000, message: "Gone." });
const ONE_SLOT = at(0, { type: "node", nodeId: "n1", slots: 1 });
const A = lease("a", 1, 5);
const RETRY = [attempt("a", 1, 5), attempt("b", 30, 35)];
const GOOD = result();
const N1 = { nodeId: "n1" };

/** What happened, the rules that it breaks, and its history. */
const CASES: [string, string[], (Entry | Entry[])[]][] = [
  ["one lease after another", [], [ONE_SLOT, A, lease("b", 6, 9)]],
  ["a slot granted while held", ["doubleGrant"], [A, grant(3, "b")]],
  ["a slot granted by a Redis that lost its holder", [], [A, grant(3, "b", seat(3), "e2")]],
  ["a fence used again after a wipe", ["fallingFence"], [A, grant(6, "b", seat(1), "e2")]],
  ["a grant restored after a wipe", [], [A, grant(3, "a", seat(1), "e2")]],
  ["two sandboxes in one slot", ["overfullNode"], [ONE_SLOT, A, lease("b", 2, 4, seat(2, 1))]],
  [
    "a start before the last sandbox is gone",
    ["sharedSlot"],
    [grant(1, "a"), container(1, "start", "a"), end(2, "a"), lease("b", 3, 4)],
  ],
  [
    "a start while the last sandbox is torn down",
    [],
    [A.slice(0, 2), handover(2, "given-up", "of-a"), end(2, "a"), lease("b", 3, 4)],
  ],
  ["a warm sandbox beyond the slots", ["overfullNode"], [ONE_SLOT, A, container(2, "start", "")]],
  [
    "a warm sandbox taken under an old fence",
    ["sharedSlot"],
    [
      grant(0, "old"),
      end(0, "old"),
      container(0, "start", ""),
      A,
      handover(6, "taken", "of-", "old"),
    ],
  ],
  [
    "a sandbox that died unseen with its engine",
    [],
    [A.slice(0, 2), end(2, "a"), at(2, { type: "engine-start", ...N1 }), lease("b", 3, 4)],
  ],
  [
    "a start under an old fence",
    ["sharedSlot"],
    [grant(0, "old"), end(0, "old"), A, container(6, "start", "old")],
  ],
  ["a stale holder let in", ["staleHolder"], [A, touch(3, true)]],
  ["a stale holder refused", [], [A, touch(3, false)]],
  ["a holder let in before it had a successor", [], [A, touch(0.5, true)]],
  ["a container left", ["leftovers"], [at(1, { type: "left", where: "h", things: ["c"] })]],

  ["one result", [], [run([GOOD])]],
  ["a run that is not over", [], [run([]).slice(0, 1)]],
  ["a result never followed", ["oneResult"], [run([], [GOOD], [GOOD])]],
  ["a result never stored", ["oneResult"], [run([GOOD], [GOOD], [])]],
  ["a result followed twice", ["oneResult"], [run([GOOD, GOOD], [GOOD], [GOOD])]],
  ["a result listed twice", ["oneResult"], [run([GOOD], [GOOD, GOOD])]],
  ["a result replaced", ["oneResult"], [run([GOOD], [GOOD], [result({}, 1)])]],
  ["a result of no rollout", ["oneResult"], [run([GOOD], [GOOD, result({}, 0, 1)])]],
  ["a fourth attempt", ["tooManyAttempts"], [run([result({}, 3)])]],

  ["another reward", ["wrongReward"], [run([result({ reward: 0.125 })])]],
  ["the right 0 for a wrong reason", ["wrongReward"], [run([result({ zeroReason: "Ended." })])]],
  ["a null after every attempt", [], [run([result(LOST, 2)])]],
  ["a null with attempts left", ["wrongNull"], [run([result(LOST, 1)])]],
  ["a null blamed on the model", ["wrongNull"], [run([result(REJECTED, 2)])]],
  ["a null with no cause", ["wrongNull"], [run([result({ reward: null })])]],
  ["a retry with no fault", ["lossWithoutCause"], RETRY],
  ["a retry after its node's fault", [], [...RETRY, fault("node", 2, 4, N1)]],
  ["a retry after its runner's", [], [...RETRY, fault("runner", 2, 4, { runnerId: "runner1" })]],
  [
    "a retry after another runner's",
    ["lossWithoutCause"],
    [...RETRY, fault("runner", 2, 4, { runnerId: "runner2" })],
  ],

  ["a repeat with one effect", [], [repeat("start", "s1", "s1"), repeat("command", "ran")]],
  ["two sandboxes from one start", ["repeatedEffect"], [repeat("start", "s1", "s2")]],
  ["a command run twice", ["repeatedEffect"], [repeat("command", "ran", "ran")]],
  ["an unused grant that Redis lost", [], [A, fault("redis", 3, 4), repeat("lease", "x", "y")]],
  [
    "a used grant that Redis lost",
    ["repeatedEffect"],
    [A, lease("b", 2, 9, seat(2, 1)), fault("redis", 3, 4), repeat("lease", "x", "y")],
  ],

  ["a wait with a reason", [], [at(1, { type: "wait", id: "a", place: 1, reason: "Full." })]],
  ["a wait with none", ["silentWait"], [at(1, { type: "wait", id: "a", reason: null })]],
  ["a refusal of what fits", ["wrongRefusal"], [answer(true, "Over 12 slots.")]],
  ["a refusal of what cannot fit", [], [answer(false, "Over 12 slots.")]],
  ["a refusal with no limit", ["wrongRefusal"], [answer(false, "No.")]],
  ["a wait for what cannot fit", ["wrongRefusal"], [answer(false)]],
  ["a limit spent", ["spentLimit"], [run([result({ limitsHit: ["agent_time"] })])]],

  ["a retry after an outage", ["lossInOutage"], [...RETRY, fault("redis", 2, 4)]],
  ["a sandbox lost in an outage", ["lossInOutage"], [A, fault("schedulers", 2, 30), loss]],
  ["a sandbox lost with its engine", [], [A, fault("engine", 2, 4, N1), loss]],
  ["a sandbox lost with its node", [], [A, fault("node", 2, 70, N1), loss]],
  ["a sandbox lost in a node's restart", ["lossWithoutCause"], [A, fault("node", 2, 9, N1), loss]],

  ["a crash", ["brokenRun"], [at(1, { type: "crash", part: "runner-1", status: "1" })]],
  ["a fault after the work", ["idleFault"], [A, fault("redis", 6, 7)]],
];

test.each(CASES)("%s breaks %j", (_name, rules, history) => {
  expect(check(history.flat()).map(({ rule }) => rule)).toEqual(rules);
});

test("reaction times count from the fault, and only while the schedulers work", () => {
  const history = [
    ...RETRY,
    fault("runner", 2, 4, { runnerId: "runner1" }),
    fault("node", 23, 50, N1),
  ].flat();
  expect(figuresOf(history)).toMatchObject({
    runnerReactionsMs: [28_000],
    nodeReactionsMs: [7000],
  });
  expect(figuresOf([...history, ...fault("redis", 24, 25)])).toMatchObject({
    runnerReactionsMs: [],
    nodeReactionsMs: [],
  });
});
