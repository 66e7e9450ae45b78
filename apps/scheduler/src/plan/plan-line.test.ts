import { expect, test } from "vitest";
import { nodeView as node } from "../../../../test/support/node-view.ts";
import type { Demand } from "./demand.ts";
import { type Lane, type Line, OVERTAKING_MS, type Plan, planLine } from "./plan-line.ts";

const LATER_US = (OVERTAKING_MS + 1) * 1000;

/** An entry is named by a letter for its lane and a digit for its arrival. */
function lane(ids: string, changes: Partial<Demand> = {}, rollouts = 1): Lane {
  return {
    id: ids,
    demand: { kind: "lease", tenant: "t", priority: 0, slots: 1, resources: {}, ...changes },
    entries: ids
      .split(" ")
      .map((id) => ({ id, arrivedUs: Number(id[1]), next: 0, stop: rollouts })),
  };
}

function plan(lanes: Lane[], changes: Partial<Line> = {}, maxGrants = 64): Plan {
  const line = {
    nowUs: 10,
    nodes: [node("n")],
    tenantSlots: new Map(),
    quotas: new Map(),
    hasRunners: true,
    runnerRoom: 9,
  };
  return planLine({ ...line, lanes, ...changes }, maxGrants);
}

const oneTaken = [node("n", { used: 1 })];
const farm = { kind: "rollout" } as const;

test.each<[string, Lane[], Partial<Line>, string]>([
  [
    "by age, across lanes",
    [lane("a1 a4 a5"), lane("b2 b3", { resources: { cpus: 1 } })],
    {},
    "a1 b2 b3 a4",
  ],
  ["by priority before age", [lane("a1 a2 a3"), lane("b8 b9", { priority: 1 })], {}, "b8 b9 a1 a2"],
  ["tenants in turn", [lane("a1 a2 a3 a4"), lane("b8 b9", { tenant: "u" })], {}, "a1 b8 a2 b9"],
  [
    "the tenant that holds less",
    [lane("a1 a2"), lane("b7 b8 b9", { tenant: "u" })],
    { tenantSlots: new Map([["t", 2]]) },
    "b7 b8 a1 b9",
  ],
  [
    "priority before fair share",
    [lane("a2", { priority: 1 }), lane("b1", { tenant: "u" })],
    { tenantSlots: new Map([["t", 9]]) },
    "a2 b1",
  ],
  ["rollouts and leases in one line", [lane("r2", farm, 2), lane("a1 a3 a4")], {}, "a1 r2 r2 a3"],
  [
    "leases past rollouts that lack a runner",
    [lane("r1", farm, 9), lane("a2")],
    { runnerRoom: 1, nowUs: LATER_US },
    "r1 a2",
  ],
  [
    "small ones past a group that has just come",
    [lane("g1", { slots: 4 }), lane("a2")],
    { nodes: oneTaken },
    "a2",
  ],
  [
    "nothing past a group that has waited long",
    [lane("g1", { slots: 4 }), lane("a2")],
    { nodes: oneTaken, nowUs: LATER_US },
    "",
  ],
  [
    "higher priority past such a group",
    [lane("g1", { slots: 4 }), lane("a2", { priority: 1 })],
    { nodes: oneTaken, nowUs: LATER_US },
    "a2",
  ],
  [
    "small ones in the room that a large one does not need",
    [
      lane("g1", { resources: { memoryMiB: 4000 } }),
      lane("a2", { resources: { memoryMiB: 100 } }),
      lane("b3"),
    ],
    { nodes: [node("n", { used: 1, usedMemoryMiB: 500 })], nowUs: LATER_US },
    "b3",
  ],
  [
    "small ones past a group that waits for an unwell node",
    [lane("g1", { slots: 6 }), lane("a2")],
    { nodes: [node("n"), node("m", { problem: "Down." })], nowUs: LATER_US },
    "a2",
  ],
  [
    "each tenant up to its quota",
    [lane("a1 a2 a3"), lane("b4 b5 b6", { tenant: "u" })],
    {
      quotas: new Map([
        ["u", 2],
        ["*", 1],
      ]),
    },
    "a1 b4 b5",
  ],
  [
    "others past a group whose tenant is at its quota, however long it has waited",
    [lane("g1", { slots: 4, priority: 1 }), lane("a2", { tenant: "u" })],
    {
      nodes: oneTaken,
      nowUs: LATER_US,
      quotas: new Map([["t", 4]]),
      tenantSlots: new Map([["t", 1]]),
    },
    "a2",
  ],
  [
    "others on the nodes that a waiting group cannot use",
    [lane("g1", { slots: 4, requires: { nodeId: "n" } }), lane("a2")],
    { nodes: [...oneTaken, node("m", { used: 3 })], nowUs: LATER_US },
    "a2",
  ],
  [
    "none of a tenant's own past its group that has waited long for the quota",
    [lane("g1", { slots: 2 }), lane("a2"), lane("b3", { tenant: "u" })],
    {
      nodes: oneTaken,
      nowUs: LATER_US,
      quotas: new Map([["t", 2]]),
      tenantSlots: new Map([["t", 1]]),
    },
    "b3",
  ],
  ["nothing just after a loss of Redis", [lane("a1")], { isSettling: true }, ""],
])("serves %s", (_name, lanes, changes, expected) => {
  expect(
    plan(lanes, changes)
      .grants.map(({ entryId }) => entryId)
      .join(" "),
  ).toBe(expected);
});

test("takes a ticket's rollouts in order, up to the bound on grants", () => {
  expect(plan([lane("r1", farm, 9)], {}, 3).grants.map(({ rollout }) => rollout)).toEqual([
    0, 1, 2,
  ]);
});

test("gives each lane its reason, and refuses the one that can never fit", () => {
  const lanes = [lane("x0", { slots: 5 }), lane("g1", { slots: 4 }), lane("a2"), lane("r3", farm)];
  const { refusals, reasons } = plan(lanes, {
    nodes: oneTaken,
    nowUs: LATER_US,
    hasRunners: false,
    runnerRoom: 0,
  });
  expect(refusals).toMatchObject([{ lane: { id: "x0" } }]);
  expect(Object.fromEntries([...reasons].map(([id, reason]) => [id, reason()]))).toEqual({
    g1: "Waiting for 4 slots: 3 of 4 are free.",
    a2: expect.stringContaining("kept for a larger request"),
    r3: expect.stringContaining("No runner"),
  });
});

test("stops where a lane was cut, since whoever is behind the cut may come first", () => {
  const { grants, isCut } = plan([{ ...lane("a1 a2"), isCut: true }, lane("b9", { slots: 2 })]);
  expect([grants.map(({ entryId }) => entryId), isCut]).toEqual([["a1", "a2"], true]);
});

test("gives each warm sandbox to one rollout, and spreads the rest", () => {
  const nodes = [node("cold"), node("warm", { used: 1, warm: { s: 2 } })];
  const wantsOfRollout = () => ({ imageKey: "i", sandboxKey: "s" });
  const { grants } = plan([lane("r1", farm, 3)], { nodes, wantsOfRollout });
  expect(grants.map(({ placement }) => placement[0]?.nodeId)).toEqual(["warm", "warm", "cold"]);
});
