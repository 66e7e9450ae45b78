import { expect, test } from "vitest";
import { pairedGain } from "./gains.ts";

const rows = (...scores: (number | null)[]) =>
  scores.map((score, i) => ({ task_id: `t${i}`, score }));
const times = (count: number, score: number) => Array<number>(count).fill(score);

test("scores of 0 and 1 get Bonett and Price's interval", () => {
  const after = rows(...times(8, 1), ...times(2, 0), ...times(10, 1));
  const before = rows(...times(8, 0), ...times(2, 1), ...times(10, 1));
  const [up, down] = [9 / 22, 3 / 22];
  const half = 1.959964 * Math.sqrt((up + down - (up - down) ** 2) / 22);
  expect(pairedGain(after, before)).toMatchObject({
    gain: expect.closeTo(0.3),
    low: expect.closeTo(up - down - half, 9),
    high: expect.closeTo(up - down + half, 9),
    ...{ tasks: 20, improved: 8, worsened: 2 },
  });
});

test("two like results do not look certain", () => {
  expect(pairedGain(rows(1, 1), rows(0, 0))?.low).toBeLessThan(0);
});

test("more tries of one task do not narrow the interval", () => {
  const [after, before] = [rows(1, 1, 0), rows(0, 1, 0)];
  expect(pairedGain([...after, ...after], [...before, ...before])).toEqual(
    pairedGain(after, before),
  );
});

test("a task that lacks a score on either side is left out of both", () => {
  expect(pairedGain(rows(null, 0, 1), rows(1, 0, null))).toMatchObject({
    gain: 0,
    tasks: 1,
    unpaired: 2,
  });
  expect(pairedGain(rows(null), rows(1))).toBeUndefined();
});
