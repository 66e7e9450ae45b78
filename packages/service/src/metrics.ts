import { randomBytes, timingSafeEqual } from "node:crypto";
import { digestOfKey, type MetricsTarget, SlotpoolError } from "@slotpool/protocol";
import type { FastifyInstance } from "fastify";
import { collectDefaultMetrics, Registry } from "prom-client";
import { repeat } from "./repeat.ts";

declare module "fastify" {
  interface FastifyInstance {
    /** Opens `/metrics` alone, so that Prometheus need not show each daemon a key. */
    metricsToken: string;
  }
}

const ADVERTISE_MS = 30_000;
const ADVERTISE_TIMEOUT_MS = 2000;

/** From a few milliseconds to an hour. */
export const SECONDS_BUCKETS = [
  0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600,
];

/** A registry of one daemon's own, since `slotpool up` runs several in a process. */
export function createMetrics(): Registry {
  const register = new Registry();
  collectDefaultMetrics({ register, prefix: "slotpool_" });
  // These are gauges, and only a counter's name may end so.
  for (const kind of ["handles", "requests", "resources"]) {
    register.removeSingleMetric(`slotpool_nodejs_active_${kind}_total`);
  }
  return register;
}

export function serveMetrics(app: FastifyInstance, registry: Registry): void {
  app.decorate("metricsToken", randomBytes(18).toString("base64url"));
  const digest = digestOfKey(app.metricsToken);
  app.get<{ Querystring: { token?: unknown } }>(
    "/metrics",
    { config: { hasOwnKeyPolicy: true } },
    async ({ query, headers }, reply) => {
      const hasToken = timingSafeEqual(digestOfKey(String(query.token)), digest);
      if (!hasToken && app.keys.check(headers) !== "right") {
        throw new SlotpoolError(
          "unauthorized",
          "Send an operator's key in the X-API-Key header, or scrape the address that the " +
            "scheduler's /v1/targets gives.",
        );
      }
      return reply.type(registry.contentType).send(await registry.metrics());
    },
  );
}

/** Keeps a server among the pool's targets, until the function that this returns is called. */
export function advertiseMetrics(
  app: FastifyInstance,
  target: Omit<MetricsTarget, "token">,
  put: (target: MetricsTarget, signal: AbortSignal) => Promise<void>,
): () => Promise<void> {
  const stopped = new AbortController();
  const send = (token?: string): Promise<void> =>
    put({ ...target, token }, AbortSignal.timeout(ADVERTISE_TIMEOUT_MS)).catch(() => {});
  let latest = Promise.resolve();
  repeat(() => (latest = send(app.metricsToken)), ADVERTISE_MS, stopped.signal);
  return async () => {
    stopped.abort();
    await latest;
    await send();
  };
}
