import { z } from "zod";
import { NetworkMode } from "./network.ts";
import { Labels, SlotGrant } from "./pool.ts";
import { HeldImages, MAX_AHEAD, Prospect, WarmSandboxes } from "./prospect.ts";
import { Id } from "./sandbox.ts";

/**
 * What a node has room for. Every sandbox takes a slot. The CPUs and memory that a lease states are
 * also counted, against the host's own times the overcommit.
 */
export const NodeCapacity = z.object({
  slots: z.int().min(1).max(10_000),
  cpus: z.number().positive(),
  memoryMiB: z.int().positive(),
  cpuOvercommit: z.number().positive(),
  memoryOvercommit: z.number().positive(),
  /** As Docker names it: `amd64`, `arm64`. */
  architecture: z.string(),
  labels: Labels.optional(),
  /** The network modes that it can give a sandbox. Without it, `public` and `no-network`. */
  networks: z.array(NetworkMode).max(8).optional(),
  /** The most sandboxes that it prepares ahead; 0 for images alone. Without it, `slots`. */
  warmSlots: z.int().min(0).max(10_000).optional(),
});
export type NodeCapacity = z.infer<typeof NodeCapacity>;

/** The `problem`s of a node manager that was told to stop, which are nothing to be alarmed by. */
export const STOP_NOTICES = {
  stopping: "The node manager is draining before it shuts down.",
  stopped: "The node manager has shut down.",
} as const;

export const isStopNotice = (problem: string | null): boolean =>
  problem === STOP_NOTICES.stopping || problem === STOP_NOTICES.stopped;

export const NodeState = z.object({
  /** Stays the same across restarts of the node manager. */
  nodeId: Id,
  capacity: NodeCapacity,
  /** Why the node should get no work; null when it is well. */
  problem: z.string().max(1000).nullable(),
  /** Each slot whose lease the node has seen and not yet ended. */
  holdings: z.array(SlotGrant),
  startsInFlight: z.int().min(0),
  /** A sentence for each protection that this node cannot give. */
  notEnforced: z.array(z.string().max(1000)).max(32).optional(),
  images: HeldImages.optional(),
  warm: WarmSandboxes.optional(),
});
export type NodeState = z.infer<typeof NodeState>;

/** The body of `POST /v1/nodes/report`. A node's first report registers it. */
export const NodeReport = NodeState.extend({
  /** Where clients and runners reach the node manager. */
  url: z.url({ protocol: /^https?$/ }),
  /** In place of `holdings`, which is then empty: the lease of each held slot. */
  heldLeaseIds: z.array(Id).max(10_000).optional(),
});
export type NodeReport = z.infer<typeof NodeReport>;

export const NodeReportReply = z.object({
  /** Those of the reported leases that are over. */
  endedLeaseIds: z.array(Id),
  nextReportMs: z.int().positive(),
  /** The scheduler knows only some of `heldLeaseIds`, and has noted nothing: send `holdings`. */
  wantsHoldings: z.boolean().optional(),
  /** The pool's own machines, which sandboxes must not reach. */
  poolHosts: z.array(z.string()).optional(),
  /** All that the node should now have ready, soonest first. */
  ahead: z.array(Prospect).max(MAX_AHEAD).optional(),
});
export type NodeReportReply = z.infer<typeof NodeReportReply>;
