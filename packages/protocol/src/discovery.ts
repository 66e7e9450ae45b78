import { z } from "zod";

/** The body of `PUT /v1/targets`: where a daemon's metrics are. */
export const MetricsTarget = z.object({
  daemon: z.enum(["scheduler", "node", "runner"]),
  url: z.url({ protocol: /^https?$/ }).max(300),
  /** A node's id. */
  node: z.string().max(80).optional(),
  /** Opens that daemon's `/metrics`, and nothing else. Without it, the daemon is leaving. */
  token: z.string().min(1).max(100).optional(),
});
export type MetricsTarget = z.infer<typeof MetricsTarget>;

/** The reply to `GET /v1/targets`, in the form of Prometheus's HTTP service discovery. */
export const TargetGroups = z.array(
  z.object({ targets: z.array(z.string()), labels: z.record(z.string(), z.string()) }),
);
export type TargetGroups = z.infer<typeof TargetGroups>;
