import type { Figure } from "./row.ts";

export interface Summary {
  count: number;
  median: number;
  /** The nearest rank, so the largest of up to 99 samples. */
  p99: number;
  /** The first and third quartiles. */
  spread: [number, number];
}

function sorted(samples: readonly number[]): number[] {
  if (samples.length === 0 || !samples.every(Number.isFinite)) {
    throw new RangeError("A measurement has no samples, or one that is not a finite number.");
  }
  return samples.toSorted((a, b) => a - b);
}

/** Interpolates between the two nearest samples. */
export function quantile(samples: readonly number[], fraction: number): number {
  const values = sorted(samples);
  const position = (values.length - 1) * fraction;
  const below = values[Math.floor(position)] as number;
  const above = values[Math.ceil(position)] as number;
  return below + (above - below) * (position % 1);
}

export const median = (samples: readonly number[]): number => quantile(samples, 0.5);

export const sum = (samples: readonly number[]): number => samples.reduce((a, b) => a + b, 0);

/** How many times the median of `samples` is that of `others`. NaN if either took no part. */
export const ratio = (samples: readonly number[], others: readonly number[]): number =>
  samples.length > 0 && others.length > 0 ? median(samples) / median(others) : Number.NaN;

export interface Span {
  startMs: number;
  endMs: number;
}

/** The time that the spans spend inside the window, added up. */
export function timeWithinMs(spans: readonly Span[], window: Span): number {
  const overlapMs = ({ startMs, endMs }: Span): number =>
    Math.max(0, Math.min(endMs, window.endMs) - Math.max(startMs, window.startMs));
  return sum(spans.map(overlapMs));
}

export function summarize(samples: readonly number[]): Summary {
  return {
    count: samples.length,
    median: median(samples),
    p99: sorted(samples)[Math.ceil((samples.length * 99) / 100) - 1] as number,
    spread: [quantile(samples, 0.25), quantile(samples, 0.75)],
  };
}

/** Null for a figure with no target. A value that is not a finite number meets none. */
export function isMet({ value, target }: Pick<Figure, "value" | "target">): boolean | null {
  if (target === undefined) return null;
  if (!Number.isFinite(value)) return false;
  if ("atLeast" in target) return value >= target.atLeast;
  return "atMost" in target ? value <= target.atMost : value > target.above;
}
