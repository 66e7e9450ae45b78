import { randomBytes } from "node:crypto";
import {
  hasCause,
  messageOf,
  type NodeCapacity,
  type Resources,
  type Sandbox,
  type SandboxSpec,
  type SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import { limitExceeded } from "./capacity.ts";
import { type Engine, EngineError } from "./engine/engine.ts";
import { EngineWatch } from "./engine/watch.ts";
import { LABELS } from "./labels.ts";
import type { Reaper } from "./reaper.ts";
import { Container } from "./sandbox/container.ts";
import { launch, type Placement } from "./sandbox/launch.ts";
import { DockerSandbox } from "./sandbox/sandbox.ts";
import { Gate } from "./util/gate.ts";
import { Recent } from "./util/recent.ts";
import { abortable, deferred, ignore, onAbort, Scope } from "./util/waits.ts";

/** How long a start waits for dying sandboxes to give up its slot, CPUs and memory. */
const ROOM_TIMEOUT_MS = 300_000;
const ENDED = { maxEntries: 4096, maxAgeMs: 600_000 };

export interface SandboxesOptions {
  engine: Engine;
  reaper: Reaper;
  nodeId: string;
  capacity: NodeCapacity;
  /** What every container gets, unless its grant states resources. */
  placement: Placement;
  engineNowMs: number;
}

/** A sandbox from when it is given room until its container is gone. */
interface Occupant {
  grant: SlotGrant;
  container: Container;
  sandbox?: Sandbox;
  gone: Promise<void>;
}

/** Every sandbox of a node. No more exist at once than it has room for, dying ones included. */
export class Sandboxes {
  readonly watch: EngineWatch;
  readonly #options: SandboxesOptions;
  readonly #starts: Gate;
  readonly #occupants = new Map<string, Occupant>();
  readonly #gone = new Recent<Sandbox>(ENDED.maxEntries, ENDED.maxAgeMs);
  #roomFreed = deferred();
  #engineLost = deferred<string>();
  startsInFlight = 0;

  constructor(options: SandboxesOptions) {
    this.#options = options;
    this.#starts = new Gate(Math.min(16, Math.max(4, options.capacity.cpus)));
    const scope = { label: `${LABELS.node}=${options.nodeId}`, sinceMs: options.engineNowMs };
    this.watch = new EngineWatch(options.engine, scope, {
      onEvent: (event, labels) =>
        this.#occupants.get(labels[LABELS.sandbox] ?? "")?.container.onEvent(event),
      onReconnect: () => {
        for (const { container, sandbox } of this.#occupants.values()) {
          if (sandbox) container.check().catch(ignore);
        }
      },
      onLost: (problem) => {
        for (const { container } of this.#occupants.values()) {
          container.end("engine_failed", problem);
        }
        this.#engineLost.resolve(problem);
        this.#engineLost = deferred();
      },
    });
  }

  find(id: string): Sandbox | undefined {
    return this.#occupants.get(id)?.sandbox ?? this.#gone.get(id);
  }

  /** Whether a sandbox of this grant is starting or running. */
  isLive(grant: SlotGrant): boolean {
    return this.#liveOccupant(grant) !== undefined;
  }

  runningOf(grant: SlotGrant): Sandbox | undefined {
    return this.#liveOccupant(grant)?.sandbox;
  }

  /** The sandbox ends with `lease`. `signal` only gives up the start. */
  async start(
    grant: SlotGrant,
    spec: SandboxSpec,
    {
      lease,
      signal,
      limits,
    }: { lease: AbortSignal; signal: AbortSignal | undefined; limits: Resources },
  ): Promise<Sandbox> {
    using scope = new Scope(lease, signal);
    const id = `sb-${randomBytes(8).toString("hex")}`;
    const launched = deferred<unknown>();
    let container: Container | undefined;
    this.startsInFlight += 1;
    try {
      const occupant = await this.#occupy(id, grant, { launched: launched.promise, lease, scope });
      container = occupant.container;
      const launching = this.#launch(id, occupant, spec, limits);
      launched.resolve(launching.catch(ignore));
      occupant.sandbox = await abortable(launching, scope.signal);
      return occupant.sandbox;
    } catch (error) {
      container?.end("stopped", "The sandbox did not start.");
      scope.signal.throwIfAborted();
      throw (await container?.ended)?.cause === "engine_failed"
        ? new SlotpoolError("engine_failed", messageOf(error))
        : startFailure(spec, error);
    } finally {
      this.startsInFlight -= 1;
    }
  }

  /** Resolves when every sandbox that exists now is gone. */
  async allGone(): Promise<void> {
    await Promise.all([...this.#occupants.values()].map(({ gone }) => gone));
  }

  /** Resolves the next time that the engine is found to be lost, which includes still lost. */
  whenEngineLost(): Promise<string> {
    return this.#engineLost.promise;
  }

  #liveOccupant({ slot, fence }: SlotGrant): Occupant | undefined {
    return [...this.#occupants.values()].find(
      ({ grant, container }) =>
        grant.slot === slot && grant.fence === fence && !container.signal.aborted,
    );
  }

  /** Waits for room and takes it, until the sandbox has ended and its container has been removed. */
  async #occupy(
    id: string,
    grant: SlotGrant,
    { launched, lease, scope }: { launched: Promise<unknown>; lease: AbortSignal; scope: Scope },
  ): Promise<Occupant> {
    using waiting = new Scope(scope.signal).abortAfter(ROOM_TIMEOUT_MS, () => {
      const held = this.#lacking(grant) ?? "room";
      return new SlotpoolError("busy", `Other sandboxes have not given up the node's ${held}.`);
    });
    waiting.signal.throwIfAborted();
    while (this.#lacking(grant)) await abortable(this.#roomFreed.promise, waiting.signal);

    const container = new Container(this.#options.engine, this.watch, `slotpool-${id}`);
    const link = onAbort(lease, () => container.end("lease_ended", messageOf(lease.reason)));
    const gone = container.ended.then(async () => {
      link[Symbol.dispose]();
      await launched;
      await this.#options.reaper.remove(container.name);
      if (occupant.sandbox) this.#gone.set(id, occupant.sandbox);
      this.#occupants.delete(id);
      this.#roomFreed.resolve();
      this.#roomFreed = deferred();
    });
    const occupant: Occupant = { grant, container, gone };
    this.#occupants.set(id, occupant);
    return occupant;
  }

  #lacking(grant: SlotGrant): string | undefined {
    const grants = [...this.#occupants.values()].map((occupant) => occupant.grant);
    if (grants.some(({ slot }) => slot === grant.slot)) return `slot ${grant.slot}`;
    const resources = [...grants, grant].map((each) => each.resources);
    return limitExceeded(this.#options.capacity, resources);
  }

  async #launch(
    id: string,
    { grant, container }: Occupant,
    spec: SandboxSpec,
    limits: Resources,
  ): Promise<Sandbox> {
    using _turn = await this.#starts.enter(container.signal);
    const { nodeId, placement, capacity } = this.#options;
    const context = await launch(container, spec, {
      cpus: Math.min(capacity.cpus, limits.cpus ?? grant.resources.cpus ?? placement.cpus),
      memoryMiB: Math.min(
        capacity.memoryMiB,
        limits.memoryMiB ?? grant.resources.memoryMiB ?? placement.memoryMiB,
      ),
      pidLimit: placement.pidLimit,
      labels: {
        ...placement.labels,
        [LABELS.node]: nodeId,
        [LABELS.lease]: grant.leaseId,
        [LABELS.sandbox]: id,
      },
    });
    return new DockerSandbox(id, context);
  }
}

function startFailure(spec: SandboxSpec, error: unknown): unknown {
  const wasRefused = error instanceof EngineError && error.status !== undefined;
  if (!wasRefused && !hasCause(error, "sandbox_ended", "sandbox_unusable")) return error;
  const detail = error instanceof EngineError ? error.detail : messageOf(error);
  return new SlotpoolError(
    "sandbox_start_failed",
    `A sandbox of ${spec.image} did not start. An image needs /bin/sh, and an entrypoint that ` +
      `runs its arguments and stays up. ${detail}`,
  );
}
