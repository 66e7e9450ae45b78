import { once } from "node:events";
import { expect, onTestFinished, test, vi } from "vitest";
import { AgentClock } from "./agent-clock.ts";

test("the clock stands still while the node is away", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  let awayMs = 500;
  const clock = new AgentClock(1000, () => awayMs);
  const work = clock.within(new AbortController().signal, (signal) => once(signal, "abort"));

  awayMs += 5000;
  await vi.advanceTimersByTimeAsync(5999);
  expect(clock.expired).toBe(false);
  await vi.advanceTimersByTimeAsync(1);
  await work;
  expect(clock.expired).toBe(true);
});
