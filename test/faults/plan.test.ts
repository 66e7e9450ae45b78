import { expect, test } from "vitest";
import { FAULTS } from "./faults.ts";
import { planRounds } from "./plan.ts";

test("a seed always gives the same faults, and another seed others", () => {
  expect(planRounds(1, 20, FAULTS)).toEqual(planRounds(1, 20, FAULTS));
  expect(planRounds(1, 20, FAULTS)).not.toEqual(planRounds(2, 20, FAULTS));
});

test.each([1, 2, 3])("100 faults from seed %i are of every kind and length", (seed) => {
  const steps = planRounds(seed, 100, FAULTS).flat();
  expect(steps).toHaveLength(100);
  expect(new Set(steps.map(({ fault }) => fault))).toEqual(new Set(FAULTS));
  expect(Math.max(...steps.map(({ holdMs }) => holdMs))).toBeGreaterThan(60_000);
});
