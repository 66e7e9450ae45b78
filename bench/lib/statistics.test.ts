import { expect, test } from "vitest";
import { isMet, ratio, summarize, timeWithinMs } from "./statistics.ts";

test("samples are summarized in numeric order, and bad ones are refused", () => {
  expect(summarize([10, 9, 100, 2])).toEqual({
    count: 4,
    median: 9.5,
    p99: 100,
    spread: [7.25, 32.5],
  });
  expect(summarize([7])).toEqual({ count: 1, median: 7, p99: 7, spread: [7, 7] });
  expect(summarize(Array.from({ length: 200 }, (_, index) => 200 - index)).p99).toBe(198);
  expect(ratio([30, 10, 500], [2, 4])).toBe(10);
  expect(() => summarize([])).toThrow("no samples");
  expect(() => summarize([1, Number.NaN])).toThrow("not a finite number");
});

test("only the part of a span that is inside the window counts", () => {
  const spans = [0, 8, 12, 18, 30].map((startMs) => ({ startMs, endMs: startMs + 5 }));
  expect(timeWithinMs(spans, { startMs: 10, endMs: 20 })).toBe(3 + 5 + 2);
});

test.each([
  [10, { atLeast: 10 }, true],
  [9.999, { atLeast: 10 }, false],
  [2, { atMost: 2 }, true],
  [2.001, { atMost: 2 }, false],
  [1, { above: 1 }, false],
  [Number.POSITIVE_INFINITY, { atLeast: 10 }, false],
  [Number.NaN, { atMost: 2 }, false],
  [5, undefined, null],
])("%s against %o is met: %s", (value, target, met) => {
  expect(isMet({ value, target })).toBe(met);
});
