import type { Node } from "@slotpool/node";
import { type NodeState, type Sandbox, SandboxEnd } from "@slotpool/protocol";
import { SECONDS_BUCKETS, type Server } from "@slotpool/service";
import { Counter, Gauge, Histogram, type Registry } from "prom-client";

const PREFIX = "slotpool_node_";
const BUCKETS_SECONDS = [0.002, 0.005, 0.02, 0.1, 0.5, 2, 10, 60, 600];

/** Measures the node and the requests to it. Returns the function that counts a new sandbox. */
export function measure(app: Server, node: Node, registry: Registry): (started: Sandbox) => void {
  const registers = [registry];
  const gauge = (name: string, help: string, read: (state: NodeState) => number): Gauge =>
    new Gauge({
      name: PREFIX + name,
      help,
      registers,
      collect(): void {
        this.set(read(node.state()));
      },
    });
  gauge("slots", "Slots that the node has.", (state) => state.capacity.slots);
  gauge("slots_held", "Slots that a lease holds.", (state) => state.holdings.length);
  gauge("starts_in_flight", "Sandboxes that are starting.", (state) => state.startsInFlight);
  gauge("healthy", "1 if the node can take work.", (state) => Number(state.problem === null));
  gauge("warm_sandboxes", "Sandboxes that are started ahead of need.", ({ warm = [] }) =>
    warm.reduce((sum, { count }) => sum + count, 0),
  );
  // A node that cannot see its disk must not look as if that were full.
  if (node.diskSpace()) {
    gauge(
      "disk_free_bytes",
      "Of the engine's disk.",
      () => node.diskSpace()?.freeBytes ?? Number.NaN,
    );
    gauge(
      "disk_size_bytes",
      "Of the engine's disk.",
      () => node.diskSpace()?.totalBytes ?? Number.NaN,
    );
  }

  const timing = { buckets: SECONDS_BUCKETS, registers };
  const waits = new Histogram({
    ...timing,
    name: `${PREFIX}start_seconds`,
    help: "A holder's wait for a sandbox to start.",
    labelNames: ["warm"],
  });
  node.events.on("start", ({ waitMs, wasWarm }) =>
    waits.observe({ warm: String(wasWarm) }, waitMs / 1000),
  );
  const commands = new Histogram({
    ...timing,
    name: `${PREFIX}command_seconds`,
    help: "Time from a command's arrival to its result.",
  });
  node.events.on("command", ({ durationMs }) => commands.observe(durationMs / 1000));

  const requests = new Histogram({
    name: `${PREFIX}request_duration_seconds`,
    help: "Time from a request to the end of its reply.",
    labelNames: ["method", "route", "status"],
    buckets: BUCKETS_SECONDS,
    registers,
  });
  app.addHook("onResponse", async ({ method, routeOptions }, reply) => {
    const labels = { method, route: routeOptions.url ?? "unknown", status: reply.statusCode };
    requests.observe(labels, reply.elapsedTime / 1000);
  });

  const starts = new Counter({
    name: `${PREFIX}sandboxes_started_total`,
    help: "Sandboxes that have started.",
    registers,
  });
  const ends = new Counter({
    name: `${PREFIX}sandboxes_ended_total`,
    help: "Sandboxes that have ended, by cause.",
    labelNames: ["cause"],
    registers,
  });
  for (const cause of SandboxEnd.shape.cause.options) ends.inc({ cause }, 0);
  return (sandbox) => {
    starts.inc();
    void sandbox.ended.then(({ cause }) => ends.inc({ cause }));
  };
}
