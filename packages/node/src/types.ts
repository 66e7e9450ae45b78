import type { EventEmitter } from "node:events";
import type {
  BlobSource,
  ImageSpec,
  NodeState,
  PreparedImage,
  Prospect,
  Resources,
  Sandbox,
  SandboxSpec,
  Slot,
  SlotGrant,
} from "@slotpool/protocol";
import type { ImageExchange, ImageOptions, Images } from "./images/index.ts";
import type { NodeLogger } from "./logger.ts";
import type { NetworkOptions } from "./network/index.ts";

export interface NodeOptions {
  /** By default `DOCKER_HOST`, else the current Docker context, else the default socket. */
  dockerHost?: string;
  /** Holds the node's id and journal. Without it the node is ephemeral. */
  dataDir?: string;
  /** Where build contexts and the files of volumes come from. */
  blobs: BlobSource;
  /** By default, as many as fit of sandboxes with the default limits. */
  slots?: number;
  cpuOvercommit?: number;
  memoryOvercommit?: number;
  defaultCpus?: number;
  defaultMemoryMiB?: number;
  pidLimit?: number;
  /** The most disk for one sandbox. By default, only one that is filling the disk is ended. */
  diskLimitMiB?: number;
  /** The most in one upload or download. */
  transferLimitMiB?: number;
  /** The most sandboxes that are started ahead of need. By default, as many as there is room for. */
  warmSlots?: number;
  /** How many warm or dying sandboxes may exist beyond its slots, CPUs and memory. By default, none. */
  spareSlots?: number;
  /** By default from 4 to 16, by the host's CPUs. */
  startsAtOnce?: number;
  /** The OCI runtime of sandboxes, such as `runsc`. By default, the engine's. */
  runtime?: string;
  /** What tasks may ask for, such as `capability:SYS_PTRACE`. By default, nothing. */
  allowPrivileges?: string[];
  /** What agents may be installed from, such as `npm:@openai/*`. By default, any package. */
  allowAgentPackages?: string[];
  network?: NetworkOptions;
  images?: ImageOptions;
  /** Without it, the node builds or pulls every image itself. */
  exchange?: ImageExchange;
  /** What a lease can require of its node. */
  labels?: Record<string, string>;
  logger?: NodeLogger;
}

export type NodeEvents = EventEmitter<{
  /** A holder has its sandbox. */
  start: [{ waitMs: number; wasWarm: boolean }];
  command: [{ durationMs: number }];
}>;

export interface HeldSlot extends Slot {
  /** Aborts, with a `lease_ended` error, when the node ends this holding. */
  readonly signal: AbortSignal;
  /**
   * `limits` replace the grant's, up to the host's size, and do not count against the node's room.
   * `blobs` replace the node's, for the spec's services.
   */
  start(
    spec: SandboxSpec,
    signal?: AbortSignal,
    limits?: Resources,
    blobs?: BlobSource,
  ): Promise<Sandbox>;
  /** Starts a sandbox that after a restart is among `Node.adopted`, with this id. */
  startAs(startId: string, spec: SandboxSpec, signal: AbortSignal): Promise<Sandbox>;
}

/** The authority on what runs on one Docker engine. */
export interface Node {
  readonly id: string;
  /** The sandboxes that it found in its journal on opening, with those that had ended by then. */
  readonly adopted: readonly { sandbox: Sandbox; startId: string | undefined }[];
  readonly images: Images;
  readonly events: NodeEvents;
  state(): NodeState;
  /** Of the engine's disk, if the node can see it. */
  diskSpace(): { freeBytes: number; totalBytes: number } | undefined;
  /** Prepares images and sandboxes for these, soonest first, in place of the last list. */
  expect(prospects: readonly Prospect[]): void;
  /** Closes the pool's own machines to sandboxes, in place of the last list. Never throws. */
  protect(hosts: string[]): Promise<void>;
  /**
   * The slot that a grant names. Safe to repeat. Throws `lease_ended` if the fence is stale or the
   * lease is over. A higher fence ends the slot's old holder.
   */
  slot(grant: SlotGrant): Promise<HeldSlot>;
  /** Ended sandboxes stay findable for a bounded time, so that their `ended` can be read. */
  sandbox(id: string): Sandbox | undefined;
  /** The tenant of any sandbox that `sandbox` finds. */
  tenantOf(sandboxId: string): string | undefined;
  /** The running sandbox of a grant, be it started or adopted. */
  sandboxOf(grant: SlotGrant): Sandbox | undefined;
  /** As a slot's, for a caller who holds none. A build reads its context from `blobs`. */
  prepareImage(
    image: ImageSpec,
    options: { timeoutMs: number; signal: AbortSignal; blobs: BlobSource },
  ): Promise<PreparedImage>;
  /** Changes the number of slots. Leases on slots that are no more run to their end. */
  resize(slots: number): void;
  /** Ends the lease's sandboxes without waiting for their teardown. Safe to repeat. */
  endLease(leaseId: string): Promise<void>;
  /** From now on `state` has a problem, so that no more leases come. Grants are still served. */
  drain(): void;
  /** Closes, but keeps its leases and running sandboxes for the next node on its data folder, if any. */
  leave(): Promise<void>;
  /** Ends every sandbox and waits for the teardown. */
  close(): Promise<void>;
}
