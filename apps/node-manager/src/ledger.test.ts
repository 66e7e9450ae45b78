import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Ledger, type Work } from "./ledger.ts";
import { Retention } from "./retention.ts";

const MIB = 1024 * 1024;
const running = (): Work => ({ over: new Promise(() => {}) });
const finished = (bytes = 0): Work => ({ over: Promise.resolve(), bytes });
const failsWith = (code: string): Error => expect.objectContaining({ code });
const newLedger = (): Ledger<Work> =>
  new Ledger("command", new Retention(10 * MIB), { unfinished: 2, cause: "busy" });

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("a repeated id gets the first one's work, and only for the same request", async () => {
  const ledger = newLedger();
  const work = ledger.join("a", "ls", finished);
  await work.over;
  expect(ledger.join("a", "ls", finished, true)).toBe(work);
  expect(() => ledger.join("a", "pwd", finished)).toThrow(failsWith("conflict"));
});

test("finished work goes in time and is then cut, while unfinished work stays", async () => {
  const ledger = newLedger();
  const work = ledger.join("running", "ls", running);
  await ledger.join("finished", "ls", finished).over;
  vi.runAllTimers();
  expect(() => ledger.join("finished", "ls", finished)).toThrow(failsWith("command_cut"));
  expect(ledger.join("running", "ls", running)).toBe(work);
});

test("the oldest output goes first when there is no more room", async () => {
  const ledger = newLedger();
  for (const id of ["a", "b", "c"]) await ledger.join(id, "ls", () => finished(4 * MIB)).over;
  expect(["a", "b", "c"].filter((id) => ledger.find(id))).toEqual(["b", "c"]);
});

test("an unknown repeat runs only while no id has been forgotten", async () => {
  const ledger = newLedger();
  await ledger.join("never arrived", "ls", finished, true).over;
  for (let id = 0; id < 5000; id++) await ledger.join(`${id}`, "ls", finished).over;
  vi.runAllTimers();
  expect(() => ledger.join("0", "ls", finished, true)).toThrow(failsWith("command_cut"));
  expect(ledger.join("new", "ls", finished)).toBeDefined();
});

test("a cancellation that comes first keeps the work from beginning", async () => {
  const ledger = newLedger();
  await ledger.cancel("a");
  expect(() => ledger.join("a", "ls", running)).toThrow(failsWith("cancelled"));
});

test("unfinished work is bounded", () => {
  const ledger = newLedger();
  for (const id of ["a", "b"]) ledger.join(id, "ls", running);
  expect(() => ledger.join("c", "ls", running)).toThrow(failsWith("busy"));
});
