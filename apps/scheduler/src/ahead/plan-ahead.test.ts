import { MAX_AHEAD } from "@slotpool/protocol";
import { expect, test } from "vitest";
import { nodeView as node } from "../../../../test/support/node-view.ts";
import type { NodeView } from "../plan/placement.ts";
import { MISSING_IMAGES_PER_NODE, planAhead, type Upcoming } from "./plan-ahead.ts";

/** Its image goes by `name`, and its sandbox by the same in capitals. */
function soon(
  name: string,
  count: number,
  { isWarmable = true, resources = {}, requires = {} } = {},
): Upcoming {
  const image = { kind: "pull", reference: name } as const;
  return {
    prospect: { image, resources, sandbox: isWarmable ? {} : undefined },
    wants: { imageKey: name, sandboxKey: isWarmable ? name.toUpperCase() : undefined },
    count,
    requires,
  };
}

/** Each node's wishes, as the image's name and the count. */
async function wishes(nodes: NodeView[], upcoming: Upcoming[]): Promise<string> {
  return [...(await planAhead(nodes, upcoming))]
    .map(
      ([id, ahead]) =>
        `${id}: ${ahead.map(({ image, count }) => image.reference + count).join(" ")}`,
    )
    .join("; ");
}

const full = { used: 4 };

test.each<[string, NodeView[], Upcoming[], string]>([
  ["nothing for an empty line", [node("a")], [], ""],
  ["nothing with no node", [], [soon("x", 1)], ""],
  [
    "the front of the line warm, and images behind it",
    [node("a", full)],
    [soon("x", 3), soon("y", 3), soon("z", 3)],
    "a: x3 y1 z0",
  ],
  ["a group across full nodes", [node("a", full), node("b", full)], [soon("x", 4)], "a: x2; b: x2"],
  [
    "on free slots first",
    [node("a", { ...full, images: ["x"] }), node("b", { used: 2 })],
    [soon("x", 3)],
    "a: x1; b: x2",
  ],
  ["where the image is", [node("a"), node("b", { images: ["x"] })], [soon("x", 1)], "b: x1"],
  [
    "not all where the image is",
    [node("a"), node("b", { images: ["x"] })],
    [soon("x", 4)],
    "a: x2; b: x2",
  ],
  [
    "what is warm already",
    [node("a"), node("b", { used: 3, warm: { X: 2 } })],
    [soon("x", 3)],
    "a: x1; b: x2",
  ],
  ["as many as a node keeps warm", [node("a", { warmSlots: 1 })], [soon("x", 9)], "a: x1"],
  ["images alone where none are kept", [node("a", { warmSlots: 0 })], [soon("x", 9)], "a: x0"],
  ["within CPUs", [node("a")], [soon("x", 9, { resources: { cpus: 2 } })], "a: x2"],
  [
    "nothing that the node could never run",
    [node("a")],
    [soon("x", 1, { resources: { cpus: 5 } })],
    "",
  ],
  [
    "nothing on an unwell node",
    [node("a", { problem: "Down." }), node("b")],
    [soon("x", 9)],
    "b: x4",
  ],
  [
    "only where the requirements are met",
    [node("a"), node("b", { networks: ["allowlist"] })],
    [soon("x", 9, { requires: { networks: ["allowlist"] } })],
    "b: x4",
  ],
  [
    "the image alone for a sandbox with a secret, which still takes its turn",
    [node("a")],
    [soon("x", 3, { isWarmable: false }), soon("y", 3)],
    "a: x0 y1",
  ],
  [
    "no image that is held",
    [node("a", { images: ["x", "y"] })],
    [soon("x", 4), soon("y", 1)],
    "a: x4",
  ],
  [
    "no more copies of an image than it has rollouts",
    [node("a", { warmSlots: 0 }), node("b", { warmSlots: 0, images: ["x"] })],
    [soon("x", 1)],
    "",
  ],
  [
    "one wish for waiters of one kind",
    [node("a")],
    [soon("x", 1), soon("y", 1), soon("x", 1)],
    "a: x2 y1",
  ],
])("prepares %s", async (_name, nodes, upcoming, expected) => {
  expect(await wishes(nodes, upcoming)).toBe(expected);
});

test("bounds a node's wishes, and gives the same plan in any order of nodes", async () => {
  const many = Array.from({ length: 100 }, (_, at) => soon(`i${at}`, 1));
  const images = many.map(({ wants }) => wants.imageKey);
  expect((await planAhead([node("a", { slots: 99 })], many)).get("a")).toHaveLength(
    MISSING_IMAGES_PER_NODE,
  );
  expect((await planAhead([node("a", { slots: 99, images })], many)).get("a")).toHaveLength(
    MAX_AHEAD,
  );
  const nodes = ["a", "b", "c"].map((id) => node(id));
  expect(await wishes(nodes.toReversed(), many)).toBe(await wishes(nodes, many));
});

test("a plan for many nodes lets other work run meanwhile", async () => {
  const nodes = Array.from({ length: 1000 }, (_, at) => node(`n${at}`));
  let hasRun = false;
  setImmediate(() => {
    hasRun = true;
  });
  expect((await planAhead(nodes, [soon("x", 100)])).size).toBe(100);
  expect(hasRun).toBe(true);
});
