import { expect, test } from "vitest";
import { compare } from "./comparison.ts";
import { failuresOf, rowsOf } from "./summary.ts";

const lost = { stage: "agent", cause: "node_lost", message: "gone" };

function resultsOf(rewards: (number | null)[][]): never[] {
  return rewards.flatMap((row, group) =>
    row.map((reward, index) => {
      const result = { reward, passed: reward === 1, failure: reward === null ? lost : null };
      return { group, index, result, earlierFailures: reward === null ? [lost] : [] } as never;
    }),
  );
}

function run(tasks: Record<string, (number | null)[]>) {
  const groups = Object.entries(tasks).map(([taskName, row]) => ({
    taskName,
    rollouts: row.length,
  }));
  return rowsOf(groups, resultsOf(Object.values(tasks)));
}

test("runs are paired by task, and a null reward counts for nothing", () => {
  const before = run({ a: [0, 0], b: [1, 0], c: [1, null], d: [null], e: [1] });
  const after = run({ c: [1, 1], b: [1, 1], a: [1, null], d: [1] });
  const { pairs, unpaired, change, interval } = compare(before, after);
  expect(pairs.map(({ taskName }) => taskName)).toEqual(["a", "b", "c"]);
  expect({ unpaired, change }).toEqual({ unpaired: 2, change: 0.5 });
  // The changes 1, 0.5 and 0 have a standard error of 0.5 / sqrt(3).
  expect(interval).toEqual([expect.closeTo(-0.742, 3), 1]);
});

test("changes with no spread get no interval", () => {
  const { change, interval } = compare(run({ a: [0], b: [0] }), run({ a: [1], b: [1] }));
  expect({ change, interval }).toEqual({ change: 1, interval: undefined });
});

test("failures that were tried again are counted apart", () => {
  const [group, ...rest] = failuresOf(resultsOf([[1, null, null]]));
  expect([group?.cause, group?.final.length, group?.retried.length, rest]).toEqual([
    "node_lost",
    2,
    2,
    [],
  ]);
});
