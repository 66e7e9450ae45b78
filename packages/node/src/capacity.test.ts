import { expect, test } from "vitest";
import { capacityOf, defaultLimits, Settings } from "./capacity.ts";

test.each([
  [2, 24_000, {}, 8],
  [64, 16_384, {}, 16],
  [2, 24_000, { defaultCpus: 0.1, defaultMemoryMiB: 64 }, 80],
  [1, 1000, { memoryOvercommit: 0.5 }, 1],
  [2, 4096, { slots: 40 }, 40],
])("%i CPUs and %i MiB with %j give %i slots", (cpus, memoryMiB, settings, slots) => {
  const host = { cpus, memoryMiB, architecture: "amd64" };
  expect(capacityOf(host, Settings.parse(settings)).slots).toBe(slots);
});

test("the default limits are cut down to a small host", () => {
  const host = { cpus: 2, memoryMiB: 1000, architecture: "arm64" };
  const limits = defaultLimits(host, Settings.parse({ defaultCpus: 4 }));
  expect(limits).toEqual({ cpus: 2, memoryMiB: 1000 });
});
