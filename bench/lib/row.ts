// The shape of a row of the benchmark: what it is given, and what it returns.

export interface Context {
  /** Scales a count, a duration or a size by `--size`. At full size it returns `full`. */
  scaled(full: number, least?: number): number;
  /** False under `--no-peers`, when only slotpool is measured. */
  hasPeers: boolean;
  /** An empty folder for this row's data and logs. It is kept if the row fails. */
  folder: string;
  /** Where Node programs write CPU profiles, under `--profile`. */
  profileFolder: string | undefined;
  /** Prints a line of progress. */
  say(message: string): void;
  /** Runs `undo` when the row ends, fails or is interrupted. The last one added runs first. */
  defer(undo: () => unknown): void;
}

/** Repeated measurements of one thing. The report gives their median, p99 and spread. */
export interface Series {
  /** Who was measured, and under what condition: "slotpool, cold". */
  name: string;
  /** Such as "ms", "a second" or "MiB". */
  unit: string;
  samples: readonly number[];
}

export type Target = { atLeast: number } | { atMost: number } | { above: number };

/** A ratio or other figure that is worked out from the series. */
export interface Figure {
  /** Completes the value and its unit: "faster than Compose". */
  name: string;
  value: number;
  unit: "times" | "%" | "MB";
  /** Without one, the figure is shown but not judged. */
  target?: Target;
}

export interface Outcome {
  series: Series[];
  figures: Figure[];
  /** Sentences on what else the run saw. */
  notes?: string[];
}

/** What scripts/bench must provide, beyond Redis and the build. */
export type Need = "docker" | "compose" | "harbor" | "swerex";

export interface Row {
  /** What `scripts/bench` takes to choose it. */
  id: string;
  /** The work, as the table names it. */
  title: string;
  needs?: readonly Need[];
  /** Throws if any of the work failed: a failure is never a measurement. */
  run(context: Context): Promise<Outcome>;
}
