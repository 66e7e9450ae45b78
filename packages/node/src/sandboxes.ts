import { randomBytes } from "node:crypto";
import {
  messageOf,
  type NodeCapacity,
  type Resources,
  type Sandbox,
  type SandboxSpec,
  type SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Inheritance } from "./adoption.ts";
import { limitExceeded } from "./capacity.ts";
import { recover } from "./commands/recover.ts";
import { ShellPool } from "./commands/shell-pool.ts";
import { Health, type HealthOptions } from "./health/health.ts";
import type { Journal } from "./journal.ts";
import { containerNameOf, LABELS } from "./labels.ts";
import type { Reaper } from "./reaper.ts";
import { Container } from "./sandbox/container.ts";
import { launch, startFailure } from "./sandbox/launch.ts";
import { DockerSandbox } from "./sandbox/sandbox.ts";
import { Gate } from "./util/gate.ts";
import { Recent } from "./util/recent.ts";
import { abortable, deferred, ignore, onAbort, Scope } from "./util/waits.ts";

/** How long a start waits for dying sandboxes to give up its slot, CPUs and memory. */
const ROOM_TIMEOUT_MS = 300_000;
/** A launch that takes longer raises the same doubt about the engine as one that fails. */
const SLOW_LAUNCH_MS = 20_000;
const ENDED = { maxEntries: 4096, maxAgeMs: 600_000 };

export interface SandboxesOptions extends HealthOptions {
  reaper: Reaper;
  journal: Journal;
  capacity: NodeCapacity;
}

export interface Start {
  spec: SandboxSpec;
  limits: Resources;
  startId: string | undefined;
  /** The sandbox ends with it. */
  lease: AbortSignal;
  /** Only gives up the start. */
  signal: AbortSignal | undefined;
}

/** A sandbox from when it is given room until its container is gone. */
interface Occupant {
  grant: SlotGrant;
  container: Container;
  sandbox?: DockerSandbox;
  /** Its container stays, for the node's next start. */
  isLeft?: boolean;
  gone: Promise<void>;
}

/** Every sandbox of a node. None starts unless there is room for it, dying ones counted. */
export class Sandboxes {
  readonly health: Health;
  readonly #options: SandboxesOptions;
  readonly #starts: Gate;
  readonly #occupants = new Map<string, Occupant>();
  readonly #gone = new Recent<{ sandbox: Sandbox; grant: SlotGrant }>(ENDED.maxEntries, ENDED.maxAgeMs);
  #roomFreed = deferred();
  #engineLost = deferred<string>();
  startsInFlight = 0;

  constructor(options: SandboxesOptions) {
    this.#options = options;
    this.#starts = new Gate(Math.min(16, Math.max(4, options.capacity.cpus)));
    this.health = new Health(options, {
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
      onDiskFull: () => {
        for (const { container } of this.#occupants.values()) container.checkDisk().catch(ignore);
      },
    });
  }

  find(id: string): Sandbox | undefined {
    return this.#occupants.get(id)?.sandbox ?? this.#gone.get(id)?.sandbox;
  }

  tenantOf(id: string): string | undefined {
    return (this.#occupants.get(id) ?? this.#gone.get(id))?.grant.tenant;
  }

  /** Whether this sandbox may have a container. */
  has(id: string): boolean {
    return this.#occupants.has(id);
  }

  /** Whether a sandbox of this grant is starting or running. */
  isLive(grant: SlotGrant): boolean {
    return this.#liveOccupant(grant) !== undefined;
  }

  runningOf(grant: SlotGrant): Sandbox | undefined {
    return this.#liveOccupant(grant)?.sandbox;
  }

  async start(grant: SlotGrant, start: Start): Promise<Sandbox> {
    using scope = new Scope(start.lease, start.signal);
    const id = `sb-${randomBytes(8).toString("hex")}`;
    const launched = deferred<unknown>();
    let container: Container | undefined;
    this.startsInFlight += 1;
    try {
      using waiting = new Scope(scope.signal).abortAfter(ROOM_TIMEOUT_MS, () =>
        this.#noRoom(grant),
      );
      waiting.signal.throwIfAborted();
      while (this.#lacking(grant)) await abortable(this.#roomFreed.promise, waiting.signal);
      const occupant = this.#occupy(id, grant, start.lease, launched.promise);
      container = occupant.container;
      const launching = this.#launch(id, occupant, start);
      launched.resolve(launching.catch(ignore));
      occupant.sandbox = await abortable(launching, scope.signal);
      return occupant.sandbox;
    } catch (error) {
      if (!scope.signal.aborted) await container?.checkDisk().catch(ignore);
      container?.end("stopped", "The sandbox did not start.");
      scope.signal.throwIfAborted();
      this.health.probe.suspect();
      const end = await container?.ended;
      throw end?.cause === "engine_failed"
        ? new SlotpoolError("engine_failed", end.message)
        : startFailure(start.spec, error);
    } finally {
      this.startsInFlight -= 1;
    }
  }

  /** Takes over a sandbox from before a restart, even if the node has shrunk and lacks the room. */
  adopt({ grant, record, env, end }: Inheritance, lease: AbortSignal): Sandbox {
    const occupant = this.#occupy(record.id, grant, lease, Promise.resolve());
    const { container } = occupant;
    if (end) container.end(end.cause, end.message);
    const recovering = async (): Promise<void> => {
      using _turn = await this.#starts.enter(container.signal);
      await recover(container, record.terminals);
      // No connection to these terminals is left, so no later restart can harm them.
      record.terminals = [];
      this.#options.journal.save().catch(ignore);
    };
    const defaults = { workdir: record.workdir, env };
    const context = {
      container,
      shells: new ShellPool(container),
      defaults,
      ready: recovering().catch(ignore),
    };
    occupant.sandbox = new DockerSandbox(record, context, this.#options.journal);
    return occupant.sandbox;
  }

  /** Lets go of the running sandboxes, and returns how many. Those that are starting are ended. */
  async leave(): Promise<number> {
    const occupants = [...this.#occupants.values()];
    const detached = occupants.map((occupant) => {
      const { container, sandbox } = occupant;
      if (!sandbox || container.signal.aborted)
        return container.end("node_lost", "The node manager has shut down.");
      occupant.isLeft = true;
      return sandbox.detach();
    });
    await Promise.all(detached);
    return occupants.filter(({ isLeft }) => isLeft).length;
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

  /** Takes room, until the sandbox has ended and its container has been removed. */
  #occupy(id: string, grant: SlotGrant, lease: AbortSignal, launched: Promise<unknown>): Occupant {
    const container = new Container(this.health, containerNameOf(id));
    const link = onAbort(lease, () => container.end("lease_ended", messageOf(lease.reason)));
    const gone = container.ended.then(async () => {
      link[Symbol.dispose]();
      await launched;
      if (occupant.isLeft) return;
      await this.#options.reaper.remove(container.name);
      if (occupant.sandbox) this.#gone.set(id, { sandbox: occupant.sandbox, grant });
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

  #noRoom(grant: SlotGrant): SlotpoolError {
    const held = this.#lacking(grant) ?? "room";
    return new SlotpoolError("busy", `Other sandboxes have not given up the node's ${held}.`);
  }

  async #launch(
    id: string,
    { grant, container }: Occupant,
    { spec, limits, startId }: Start,
  ): Promise<DockerSandbox> {
    const { nodeId, placement, capacity, journal } = this.#options;
    using _turn = await this.#starts.enter(container.signal);
    using slow = new Scope().abortAfter(SLOW_LAUNCH_MS, ignore);
    onAbort(slow.signal, () => this.health.probe.suspect());
    const limitOf = (key: keyof Resources): number =>
      Math.min(capacity[key], limits[key] ?? grant.resources[key] ?? placement[key]);
    const context = await launch(container, spec, {
      cpus: limitOf("cpus"),
      memoryMiB: limitOf("memoryMiB"),
      pidLimit: placement.pidLimit,
      labels: {
        ...placement.labels,
        [LABELS.node]: nodeId,
        [LABELS.lease]: grant.leaseId,
        [LABELS.sandbox]: id,
      },
    });
    const record = { id, startId, workdir: context.defaults.workdir, terminals: [] };
    const sandbox = new DockerSandbox(record, context, journal);
    await journal.saveSandbox(grant, record);
    return sandbox;
  }
}
