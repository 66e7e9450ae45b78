import { requirementsFor } from "@slotpool/protocol";
import { expect, test } from "vitest";
import { nodeView as node } from "../../../../test/support/node-view.ts";
import { type Need, type NodeView, neverFits, place, reserve, whyWait } from "./placement.ts";

const need = (slots: number, resources: Need["resources"] = {}): Need => ({ slots, resources });

test.each<[string, NodeView[], Need, string | undefined]>([
  ["the emptier node", [node("a", { used: 2 }), node("b", { used: 1 })], need(1), "b:1"],
  [
    "by share, not count",
    [node("a", { used: 2 }), node("b", { slots: 40, used: 5 })],
    need(1),
    "b:1",
  ],
  [
    "away from starts in flight",
    [node("a", { starting: 3 }), node("b", { used: 1 })],
    need(1),
    "b:1",
  ],
  ["a group on few nodes", [node("a", { used: 1 }), node("b"), node("c")], need(6), "b:4 c:2"],
  ["all or none", [node("a", { used: 1 }), node("b")], need(8), undefined],
  ["not on an unwell node", [node("a", { problem: "Down." })], need(1), undefined],
  ["within CPUs", [node("a"), node("b")], need(3, { cpus: 2 }), "a:2 b:1"],
  ["within memory", [node("a", { usedMemoryMiB: 3500 })], need(1, { memoryMiB: 1000 }), undefined],
  ["what states nothing", [node("a", { usedMemoryMiB: 4096 })], need(1), "a:1"],
  ["with overcommit", [node("a", { cpuOvercommit: 2 })], need(4, { cpus: 2 }), "a:4"],
  ["never above the host", [node("a", { cpuOvercommit: 4 })], need(1, { cpus: 5 }), undefined],
  ["fractions exactly", [node("a", { slots: 40 })], need(40, { cpus: 0.1 }), "a:40"],
])("places %s", (_name, nodes, wanted, expected) => {
  const placement = place(nodes, wanted)?.map(({ nodeId, slots }) => `${nodeId}:${slots}`);
  expect(placement?.join(" ")).toBe(expected);
});

test.each<[Need, RegExp]>([
  [need(9), /9 slots can never fit: the pool has 8/],
  [need(1, { cpus: 4.5 }), /4.5 CPUs can never fit: the most that a node gives is 4\./],
  [need(1, { memoryMiB: 5000 }), /5000 MiB of memory can never fit.* 4096 MiB/],
  [need(3, { cpus: 3 }), /3 slots with 3 CPUs can never fit.* hold 2 such/],
])("names the limit for %j", (wanted, message) => {
  expect(neverFits([node("a"), node("b")], wanted)).toMatch(message);
});

test("what is full, unwell or not there yet may still fit", () => {
  expect(
    neverFits([node("a", { used: 4 }), node("b", { problem: "Down." })], need(8)),
  ).toBeUndefined();
  expect(neverFits([], need(1000))).toBeUndefined();
});

test("keeps room only where the nodes that are well could hold the need", () => {
  const nodes = [node("a", { used: 3 }), node("b", { used: 4 }), node("c", { problem: "Down." })];
  expect(reserve(nodes, need(3))).toEqual([
    { nodeId: "a", slots: 1 },
    { nodeId: "a", slots: 2 },
  ]);
  expect(reserve(nodes, need(9))).toBeUndefined();
});

test.each<[NodeView[], Need, string]>([
  [[], need(1), "No node has registered with the scheduler yet."],
  [[node("a", { problem: "Down." })], need(1), "No node is well. Node a gets no work: Down."],
  [[node("a", { used: 4 })], need(1), "Waiting for 1 slot: 0 of 4 are free."],
  [
    [node("a", { usedMemoryMiB: 4000 })],
    need(1, { memoryMiB: 512 }),
    "Waiting for CPUs or memory for 1 slot with 512 MiB.",
  ],
])("says why it waits (%#)", (nodes, wanted, reason) => {
  expect(whyWait(nodes, wanted)).toBe(reason);
});

const mixed = [
  node("a"),
  node("b", { used: 1, architecture: "arm64", labels: { zone: "x" } }),
  node("c", { used: 2, labels: { zone: "x", disk: "ssd" } }),
];

test.each<[Need["requires"], number, string]>([
  [{}, 1, "a:1"],
  [{ architecture: "arm64" }, 1, "b:1"],
  [{ labels: { zone: "x" } }, 4, "b:3 c:1"],
  [{ labels: { zone: "x", disk: "ssd" } }, 1, "c:1"],
  [{ architecture: "amd64", labels: { zone: "x" } }, 1, "c:1"],
  [{ nodeId: "c" }, 2, "c:2"],
  [{ nodeId: "c" }, 3, "Waiting for 3 slots: 2 of 4 are free. Only nodes with the id c count."],
  [
    { nodeId: "c" },
    5,
    "A lease of 5 slots can never fit: the pool has 4 in all. Only nodes with the id c count.",
  ],
  [
    { architecture: "arm64", labels: { disk: "ssd" } },
    1,
    "The request can never fit: no node has the architecture arm64 and the label disk=ssd.",
  ],
])("requiring %j for %i slots gives %s", (requires, slots, expected) => {
  const wanted = { ...need(slots), requires };
  const placed = place(mixed, wanted)?.map(({ nodeId, slots }) => `${nodeId}:${slots}`);
  expect(placed?.join(" ") ?? neverFits(mixed, wanted) ?? whyWait(mixed, wanted)).toBe(expected);
});

test.each([
  [undefined, undefined, undefined],
  ["linux", undefined, undefined],
  ["linux/amd64", undefined, "amd64"],
  ["linux/arm64/v8", undefined, "arm64"],
  ["linux/x86_64", undefined, "amd64"],
  ["linux/amd64", "arm64", "arm64"],
])("the platform %s, with %s required, needs %s", (platform, architecture, expected) => {
  const image = { kind: "pull", reference: "r", platform } as const;
  expect(requirementsFor(image, { architecture }).architecture).toBe(expected);
});

const holder = (used: number): NodeView => node("b", { slots: 100, used, images: ["i"] });

test.each<[string, NodeView[], number, string]>([
  ["a node with the image", [node("a"), holder(20)], 1, "b:1"],
  ["an emptier node over a much busier one with the image", [node("a"), holder(30)], 1, "a:1"],
  ["a warm sandbox over the image", [holder(0), node("c", { used: 3, warm: { s: 1 } })], 1, "c:1"],
  [
    "no warm sandbox of another kind",
    [node("a"), node("c", { used: 1, warm: { t: 1 } })],
    1,
    "a:1",
  ],
  ["no warm sandbox on a full node", [node("a"), node("c", { used: 4, warm: { s: 1 } })], 1, "a:1"],
  [
    "every warm sandbox for a group, and then the least loaded node",
    [node("a", { warm: { s: 1 } }), node("c", { used: 1, warm: { s: 2 } })],
    6,
    "a:4 c:2",
  ],
])("prefers %s", (_name, nodes, slots, expected) => {
  const placement = place(nodes, need(slots), { imageKey: "i", sandboxKey: "s" });
  expect(placement?.map(({ nodeId, slots }) => `${nodeId}:${slots}`).join(" ")).toBe(expected);
});

test("a network mode needs a node that enforces it, however warm another is", () => {
  const nodes = [node("a", { warm: { s: 1 } }), node("b", { used: 3, networks: ["no-network"] })];
  const wants = { imageKey: "i", sandboxKey: "s" };
  expect(place(nodes, { ...need(1), requires: { networks: ["no-network"] } }, wants)).toEqual([
    { nodeId: "b", slots: 1 },
  ]);
  expect(neverFits(nodes, { ...need(1), requires: { networks: ["allowlist"] } })).toBe(
    "The request can never fit: no node has the network mode allowlist.",
  );
});
