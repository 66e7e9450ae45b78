import { collectDefaultMetrics, Registry } from "prom-client";

/** A registry of one daemon's own, since `slotpool up` runs several in a process. */
export function createMetrics(): Registry {
  const register = new Registry();
  collectDefaultMetrics({ register, prefix: "slotpool_" });
  return register;
}
