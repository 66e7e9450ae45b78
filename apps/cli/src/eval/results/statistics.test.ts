import { expect, test } from "vitest";
import { clusteredInterval, passAtK, type Tally, wilsonInterval } from "./statistics.ts";

const tasks = (count: number, passed: number, graded: number): Tally[] =>
  Array.from({ length: count }, () => ({ passed, graded }));

test.each([
  [8, 0, 4, 0],
  [8, 8, 1, 1],
  [8, 2, 1, 0.25],
  [8, 2, 2, 1 - 15 / 28],
  [8, 2, 4, 1 - 15 / 70],
  [8, 2, 7, 1],
  [2000, 1, 1000, 0.5],
])("of %i rollouts with %i passing, pass@%i is %f", (graded, passed, k, expected) => {
  expect(passAtK({ graded, passed }, k)).toBeCloseTo(expected, 10);
});

test.each([
  [0.5, 10, 0.2366, 0.7634],
  [1, 10, 0.7225, 1],
  [0, 20, 0, 0.1611],
])("Wilson's interval for %f over %i trials is %f to %f", (rate, trials, low, high) => {
  expect(wilsonInterval(rate, trials)).toEqual({
    low: expect.closeTo(low, 4),
    high: expect.closeTo(high, 4),
  });
});

test.each([
  ["everything passes", tasks(10, 8, 8), 1, 10],
  ["nothing passes", tasks(10, 0, 8), 0, 10],
  ["there is one task", tasks(1, 4, 8), 0.5, 1],
  ["there are two like tasks", tasks(2, 4, 8), 0.5, 2],
  ["a task's rollouts all agree", [...tasks(5, 8, 8), ...tasks(5, 0, 8)], 0.5, 10],
])("when %s, each task counts once", (_, tallies, rate, trials) => {
  expect(clusteredInterval(tallies)).toEqual(wilsonInterval(rate, trials));
});

test("tasks that are alike narrow the interval, though never past independent rollouts", () => {
  expect(clusteredInterval(tasks(50, 4, 8))).toEqual(wilsonInterval(0.5, 400));
});

test.each([
  [3, 1],
  [10, 1],
  [10, 9],
  [30, 9],
  [80, 3],
])("over %i tasks of skew %i, the interval holds the true rate 95% of the time", (count, skew) => {
  let seed = 1;
  const random = (): number => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const truth = 1 / (skew + 1);
  const evals = Array.from({ length: 2000 }, () =>
    Array.from({ length: count }, () => {
      const rate = random() ** skew;
      return { graded: 8, passed: tasks(8, 0, 0).filter(() => random() < rate).length };
    }),
  );
  const hits = evals
    .map(clusteredInterval)
    .filter(({ low, high }) => low <= truth && truth <= high);
  expect(hits.length / evals.length).toBeGreaterThan(0.935);
});
