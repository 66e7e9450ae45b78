import { Cause, isStopNotice, type RolloutResult } from "@slotpool/protocol";
import { createMetrics, SECONDS_BUCKETS } from "@slotpool/service";
import { Counter, Gauge, Histogram } from "prom-client";
import type { Grant } from "./plan/plan-line.ts";
import type { Snapshot } from "./pool-reader.ts";

/** A scheduler that cannot read the pool says nothing of it, rather than what once was. */
const MAX_SNAPSHOT_AGE_MS = 15_000;

/** What a plain end of a lease means, by the script that brought it. */
const END_BY_SCRIPT: Record<string, string> = {
  releaseLease: "released",
  recordResults: "finished",
  returnAttempt: "returned",
  tick: "expired",
};
const END_CAUSES = [...Object.values(END_BY_SCRIPT), "node_lost", "cancelled", "never_fits"];

type Node = Snapshot["nodes"][number];
type Reading = [labels: Record<string, string>, value: number];

const sum = (numbers: number[]): number => numbers.reduce((a, b) => a + b, 0);
const isOut = ({ illness, isDrained }: Node): boolean => isDrained || isStopNotice(illness);
const stateOf = (node: Node): string =>
  isOut(node) ? "drained" : node.illness === null ? "healthy" : "unhealthy";

/**
 * Each scheduler's `slotpool_pool_` gauges describe the whole pool, so take their maximum. Its
 * counters and histograms hold its own work alone, so take their sum.
 */
export class Metrics {
  readonly registry = createMetrics();
  private pool: Snapshot | undefined;
  private poolReadAtMs = 0;

  private readonly grants = this.counter("grants", "Leases granted, to clients or to rollouts.", {
    kind: ["lease", "rollout"],
  });
  private readonly ends = this.counter("lease_ends", "Leases that have ended.", {
    cause: [...END_CAUSES, "other"],
  });
  private readonly results = this.counter("results", "Results, by the cause of their failure.", {
    cause: ["none", ...Cause.options],
  });
  private readonly verdicts = this.counter("verdicts", "Results that have a reward.", {
    passed: ["true", "false"],
  });
  private readonly rewards = new Histogram({
    name: "slotpool_reward",
    help: "Rewards of recorded results.",
    buckets: [0, 0.25, 0.5, 0.75, 0.999, 1],
    registers: [this.registry],
  });
  private readonly waits = new Histogram({
    name: "slotpool_queue_wait_seconds",
    help: "Time from a request, or a run's submission, to a grant.",
    labelNames: ["kind"],
    buckets: SECONDS_BUCKETS,
    registers: [this.registry],
  });

  constructor() {
    this.gauge("waiting", "Leases and rollouts in the line.", [], (pool) => [[{}, pool.waiting]]);
    this.gauge("oldest_wait_seconds", "The longest wait in the line.", [], ({ lanes, nowUs }) => {
      const arrivals = lanes.flatMap(({ entries }) => entries[0]?.arrivedUs ?? []);
      return [[{}, (nowUs - Math.min(nowUs, ...arrivals)) / 1e6]];
    });
    this.gauge("nodes", "Registered nodes.", ["state"], ({ nodes }) =>
      ["healthy", "drained", "unhealthy"].map((state) => [
        { state },
        nodes.filter((node) => stateOf(node) === state).length,
      ]),
    );
    this.gauge(
      "node_healthy",
      "1 if a node that is neither drained nor told to stop is well.",
      ["node"],
      ({ nodes }) =>
        nodes
          .filter((node) => !isOut(node))
          .map(({ nodeId, illness }) => [{ node: nodeId }, Number(illness === null)]),
    );
    this.gauge("slots", "Slots of all nodes.", ["state"], ({ nodes }) => {
      const unheld = (isUsable: boolean): number =>
        sum(
          nodes
            .filter(({ problem }) => (problem === null) === isUsable)
            .map(({ limit, used }) => Math.max(limit.slots - used.slots, 0)),
        );
      return [
        [{ state: "held" }, sum(nodes.map(({ used }) => used.slots))],
        [{ state: "free" }, unheld(true)],
        [{ state: "unavailable" }, unheld(false)],
      ];
    });
    this.gauge("tenant_slots", "Slots that each tenant holds.", ["tenant"], ({ tenantSlots }) =>
      [...tenantSlots].map(([tenant, slots]) => [{ tenant }, slots]),
    );
    this.gauge("runners", "Runners that report.", [], ({ runners }) => [[{}, runners.length]]);
    this.gauge("runner_places", "Attempts that runners take.", ["state"], ({ runners }) => [
      [{ state: "busy" }, sum(runners.map(({ busy }) => busy))],
      [{ state: "free" }, sum(runners.map(({ capacity, busy }) => Math.max(capacity - busy, 0)))],
    ]);
  }

  observe(pool: Snapshot): void {
    this.pool = pool;
    this.poolReadAtMs = performance.now();
  }

  /** For a grant of the plan that was last observed. */
  granted({ lane, entryId }: Grant): void {
    const labels = { kind: lane.demand.kind };
    this.grants.inc(labels);
    const entry = lane.entries.find(({ id }) => id === entryId);
    if (!entry || !this.pool) return;
    this.waits.observe(labels, Math.max(this.pool.nowUs - entry.arrivedUs, 0) / 1e6);
  }

  leasesEnded(script: string, cause: string, count: number): void {
    const label = END_CAUSES.includes(cause) ? cause : (END_BY_SCRIPT[script] ?? "other");
    this.ends.inc({ cause: label }, count);
  }

  recorded({ failure, reward, passed }: RolloutResult): void {
    this.results.inc({ cause: failure?.cause ?? "none" });
    if (reward === null) return;
    this.rewards.observe(reward);
    this.verdicts.inc({ passed: String(passed === true) });
  }

  /** Starts each series at 0, since Prometheus sees no rise in a series' first value. */
  private counter(name: string, help: string, labels: Record<string, string[]>): Counter {
    const counter = new Counter({
      name: `slotpool_${name}_total`,
      help,
      labelNames: Object.keys(labels),
      registers: [this.registry],
    });
    for (const [label, values] of Object.entries(labels)) {
      for (const value of values) counter.inc({ [label]: value }, 0);
    }
    return counter;
  }

  private gauge(
    name: string,
    help: string,
    labelNames: string[],
    read: (pool: Snapshot) => Reading[],
  ): void {
    const gauge: Gauge = new Gauge({
      name: `slotpool_pool_${name}`,
      help,
      labelNames,
      registers: [this.registry],
      collect: () => {
        gauge.reset();
        gauge.remove({});
        if (!this.pool || performance.now() - this.poolReadAtMs > MAX_SNAPSHOT_AGE_MS) return;
        for (const [labels, value] of read(this.pool)) gauge.set(labels, value);
      },
    });
  }
}
