import { createMetrics } from "@slotpool/service";
import { Counter, Gauge } from "prom-client";
import type { Snapshot } from "./pool-reader.ts";

/** The gauges describe the whole pool; the counters, this scheduler's own work. */
export class Metrics {
  readonly registry = createMetrics();
  private pool: Snapshot | undefined;

  readonly grants = new Counter({
    name: "slotpool_grants_total",
    help: "Leases granted, to clients or for attempts at rollouts",
    labelNames: ["kind"],
    registers: [this.registry],
  });

  readonly results = new Counter({
    name: "slotpool_results_total",
    help: "Results recorded, by the cause of their failure, or none",
    labelNames: ["cause"],
    registers: [this.registry],
  });

  constructor() {
    const sum = (numbers: number[]): number => numbers.reduce((a, b) => a + b, 0);
    const well = (pool: Snapshot): Snapshot["nodes"] =>
      pool.nodes.filter((n) => n.problem === null);
    this.gauge("waiting", "Leases and rollouts in the line", (pool) => pool.waiting);
    this.gauge("nodes", "Registered nodes", (pool) => pool.nodes.length);
    this.gauge("healthy_nodes", "Nodes that get work", (pool) => well(pool).length);
    this.gauge("slots", "Slots of healthy nodes", (pool) =>
      sum(well(pool).map((n) => n.limit.slots)),
    );
    this.gauge("held_slots", "Slots under a lease", (pool) => sum([...pool.tenantSlots.values()]));
    this.gauge("runners", "Runners that report", (pool) => pool.runners.length);
  }

  observe(pool: Snapshot): void {
    this.pool = pool;
  }

  private gauge(name: string, help: string, read: (pool: Snapshot) => number): void {
    const gauge: Gauge = new Gauge({
      name: `slotpool_pool_${name}`,
      help,
      registers: [this.registry],
      collect: () => gauge.set(this.pool ? read(this.pool) : 0),
    });
  }
}
