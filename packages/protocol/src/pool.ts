import { z } from "zod";
import {
  Id,
  type ImageSpec,
  type PreparedImage,
  Resources,
  type Sandbox,
  type SandboxSpec,
} from "./sandbox.ts";

export const DEFAULT_TENANT = "default";

/** Higher goes first. */
export const Priority = z.int().min(-100).max(100);

export const LeaseRequest = z.object({
  /** Granted all together or not at all. */
  slots: z.int().min(1).max(1024).default(1),
  /** For each slot. */
  resources: Resources.default({}),
  tenant: Id.default(DEFAULT_TENANT),
  priority: Priority.default(0),
  /** Says what the lease is for, in listings. */
  label: z.string().max(300).default(""),
});
export type LeaseRequest = z.input<typeof LeaseRequest>;

/** One slot of a granted lease. Its holder shows this to the node. */
export const SlotGrant = z.object({
  leaseId: Id,
  tenant: Id,
  nodeId: Id,
  nodeUrl: z.string(),
  slot: z.int().min(0),
  /** Rises with each grant of this slot. A node refuses one below the highest that it has seen. */
  fence: z.int().min(0),
  resources: Resources,
  /** The node ends the lease this long after first seeing it, even if nobody says so. */
  maxLifeMs: z.int().positive(),
});
export type SlotGrant = z.infer<typeof SlotGrant>;

/** Room for one sandbox at a time. */
export interface Slot {
  readonly grant: SlotGrant;
  /**
   * Builds or pulls the image on the slot's node, once however many ask. `timeoutMs` counts the
   * work alone, not the wait for a turn; past it the cause is `stage_timeout`.
   */
  prepareImage(
    image: ImageSpec,
    options: { timeoutMs: number; signal?: AbortSignal },
  ): Promise<PreparedImage>;
  /**
   * Starts a sandbox with the grant's resources, once the slot's last one is gone. Throws
   * `conflict` if this lease's last one has neither ended nor been stopped.
   */
  start(spec: SandboxSpec, signal?: AbortSignal): Promise<Sandbox>;
}

/** Renews itself until it is released. */
export interface Lease {
  readonly id: string;
  readonly slots: readonly Slot[];
  /** Aborts, with a `lease_ended` error, if the lease ends before it is released. */
  readonly signal: AbortSignal;
  /** Gives the slots back and ends their sandboxes. Safe to repeat; never throws. */
  release(): Promise<void>;
}

export const Waiting = z.object({
  /** 1 is the front of the line. */
  place: z.int().min(1),
  reason: z.string(),
});
export type Waiting = z.infer<typeof Waiting>;

export interface AcquireOptions {
  signal?: AbortSignal;
  onWait?: (waiting: Waiting) => void;
}

export interface Pool {
  /** Waits while the pool is full. Throws `never_fits`, naming the limit, if it could never run. */
  acquire(request: LeaseRequest, options?: AcquireOptions): Promise<Lease>;
  /** Releases every lease taken through this object. */
  close(): Promise<void>;
}
