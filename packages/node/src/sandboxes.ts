import { randomBytes } from "node:crypto";
import { EventEmitter } from "node:events";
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
import { recover } from "./commands/recover.ts";
import { ShellPool } from "./commands/shell-pool.ts";
import { Health, type HealthOptions } from "./health/health.ts";
import { LABELS } from "./labels.ts";
import type { NodeLogger } from "./logger.ts";
import type { Reaper } from "./reaper.ts";
import { isAlive, isHeld, type Launch, type Occupant, Room } from "./room.ts";
import {
  type Launched,
  Launcher,
  type LauncherParts,
  type Launching,
  type LaunchRequest,
  startFailure,
  wasUnanswered,
} from "./sandbox/launch.ts";
import { DockerSandbox } from "./sandbox/sandbox.ts";
import { adoptServices } from "./services/adoption.ts";
import type { NodeEvents } from "./types.ts";
import { Gate } from "./util/gate.ts";
import { Recent } from "./util/recent.ts";
import { abortable, deferred, ignore, onAbort, Scope } from "./util/waits.ts";
import { WarmPool } from "./warm.ts";

/** How long a start waits for dying sandboxes to give up its slot, CPUs and memory. */
const ROOM_TIMEOUT_MS = 300_000;
/** A launch that takes longer raises the same doubt about the engine as one that fails. */
const SLOW_LAUNCH_MS = 20_000;
const OUR_ENDS = ["engine_failed", "sandbox_killed", "node_lost"] as const;
const ENDED = { maxEntries: 4096, maxAgeMs: 600_000 };

export interface SandboxesOptions extends HealthOptions, LauncherParts {
  reaper: Reaper;
  capacity: NodeCapacity;
  spareSlots: number;
  startsAtOnce: number;
  logger: NodeLogger | undefined;
}

export interface Start extends Pick<LaunchRequest, "sidecarImages" | "blobs"> {
  spec: SandboxSpec;
  limits: Resources;
  startId: string | undefined;
  /** The sandbox ends with it. */
  lease: AbortSignal;
  /** Only gives up the start. */
  signal: AbortSignal | undefined;
}

const newId = (): string => `sb-${randomBytes(8).toString("hex")}`;
const takesRoom = ({ container }: Occupant): boolean => !container.isStuck;

/** Every sandbox of a node. None starts unless there is room for it, dying and warm ones counted. */
export class Sandboxes {
  readonly health: Health;
  readonly warm: WarmPool;
  readonly events: NodeEvents = new EventEmitter();
  readonly #options: SandboxesOptions;
  readonly #launcher: Launcher;
  readonly #room: Room;
  readonly #starts: Gate;
  /** Starts that have no room yet. */
  readonly #waiting = new Set<SlotGrant>();
  readonly #gone = new Recent<Occupant>(ENDED.maxEntries, ENDED.maxAgeMs);
  #engineLost = deferred<string>();
  startsInFlight = 0;

  constructor(options: SandboxesOptions) {
    const { capacity, spareSlots, reaper, images, startsAtOnce, logger } = options;
    this.#options = options;
    this.#launcher = new Launcher(options);
    this.#starts = new Gate(startsAtOnce);
    this.#room = new Room({
      capacity,
      spareSlots,
      reaper,
      surroundings: () => this.health,
      onGone: (occupant) => {
        if (occupant.sandbox) this.#gone.set(occupant.id, occupant);
        this.warm.tend();
      },
    });
    this.warm = new WarmPool({
      images,
      logger,
      limits: () => ({
        count: capacity.warmSlots ?? capacity.slots,
        starts: Math.ceil(startsAtOnce / 2),
      }),
      start: (spec, resources) => this.#startWarm(spec, resources),
    });
    this.health = new Health(options, {
      containers: () => this.#room.all().map(({ container }) => container),
      onEvent: (event, labels) =>
        this.#room
          .get(labels[LABELS.sandbox] ?? "")
          ?.container.memberOf(labels[LABELS.service])
          ?.onEvent(event),
      onReconnect: () => {
        for (const { container, sandbox } of this.#room.all()) {
          if (sandbox) container.checkAll().catch(ignore);
        }
        // They may have died unheard.
        while (this.warm.giveWay());
      },
      onLost: (problem) => {
        for (const { container } of this.#room.all()) container.end("engine_failed", problem);
        this.#engineLost.resolve(problem);
        this.#engineLost = deferred();
      },
    });
  }

  /** Throws what is wrong with a spec on this node, without a call to the engine. */
  check(spec: SandboxSpec, leaseId: string): void {
    this.#launcher.check(spec, leaseId);
  }

  get snapshots(): LauncherParts["snapshots"] {
    return this.#options.snapshots;
  }

  find(id: string): Sandbox | undefined {
    return (this.#room.get(id) ?? this.#gone.get(id))?.sandbox;
  }

  tenantOf(id: string): string | undefined {
    return (this.#room.get(id) ?? this.#gone.get(id))?.grant?.tenant;
  }

  /** Whether this sandbox, or snapshot, may have a container. */
  has(id: string): boolean {
    return this.#room.get(id) !== undefined || this.#options.snapshots.has(id);
  }

  /** Whether a sandbox of this grant is starting or running. */
  isLive(grant: SlotGrant): boolean {
    return this.#occupantsOf(grant).some(isAlive);
  }

  runningOf(grant: SlotGrant): Sandbox | undefined {
    return this.#occupantsOf(grant).find(isAlive)?.sandbox;
  }

  async start(grant: SlotGrant, start: Start): Promise<Sandbox> {
    const { journal, snapshots } = this.#options;
    const { spec, lease, startId } = start;
    const isSnapshot = snapshots.find(spec.image, grant.leaseId) !== undefined;
    using scope = new Scope(lease, start.signal);
    const askedAtMs = performance.now();
    let occupant: Occupant | undefined;
    this.startsInFlight += 1;
    try {
      const begun = await this.#begin(grant, start, scope.signal);
      occupant = begun.occupant;
      const launched = await abortable(begun.launched, scope.signal);
      if (begun.wasWarm) {
        await abortable(this.#launcher.wake(occupant.container, launched.record), scope.signal);
      }
      launched.record.startId = startId;
      const sandbox = this.#sandboxOf(launched, grant, lease);
      await abortable(journal.saveSandbox(grant, launched.record), scope.signal);
      occupant.sandbox = sandbox;
      this.events.emit("start", { waitMs: performance.now() - askedAtMs, wasWarm: begun.wasWarm });
      return sandbox;
    } catch (error) {
      const container = occupant?.container;
      const { probe, watch } = this.health;
      if (!scope.signal.aborted) {
        await container?.checkDisk().catch(ignore);
        // The agent is blamed for a snapshot, so all else must be ruled out before a cause is set.
        if (isSnapshot) await abortable(probe.check(), scope.signal).catch(ignore);
        await container?.checkNetwork().catch(ignore);
      }
      if (container && isSnapshot && wasUnanswered(error)) container.isStuck = true;
      container?.end("stopped", "The sandbox did not start.");
      scope.signal.throwIfAborted();
      probe.suspect();
      const end = await container?.ended;
      const ours = OUR_ENDS.find((cause) => cause === end?.cause);
      if (end && ours) throw new SlotpoolError(ours, end.message);
      if (wasUnanswered(error) && watch.brokenSince(askedAtMs)) throw error;
      throw startFailure(spec, error, isSnapshot && probe.problem === null);
    } finally {
      this.startsInFlight -= 1;
    }
  }

  /** Takes over a sandbox from before a restart, even if the node has shrunk and lacks the room. */
  adopt({ grant, record, env, end, network, sidecars }: Inheritance, lease: AbortSignal): Sandbox {
    const { images, journal } = this.#options;
    const occupant = this.#room.occupy(record.id, grant.resources);
    const { container } = occupant;
    this.#assign(occupant, grant, lease);
    if (end) container.end(end.cause, end.message);
    this.#launcher.resume(container, record, network);
    if (record.services?.isMainStopped) container.noteExit({ cause: "stopped" });
    const recovering = async (): Promise<void> => {
      if (container.exit) return;
      using _turn = await this.#starts.enter(container.signal);
      await recover(container, record.terminals);
      // No connection to these terminals is left, so no later restart can harm them.
      record.terminals = [];
      journal.save().catch(ignore);
    };
    const context = {
      container,
      shells: new ShellPool(container),
      defaults: { workdir: record.workdir, env },
      ready: recovering().catch(ignore),
    };
    const save = (): Promise<void> => journal.save();
    const group =
      record.services &&
      adoptServices(context, { record: record.services, sidecars }, { images, save });
    occupant.sandbox = this.#sandboxOf({ context, network, record, group }, grant, lease);
    return occupant.sandbox;
  }

  /** Lets go of the running sandboxes, and returns how many. The others are ended. */
  async leave(): Promise<number> {
    const occupants = this.#room.all();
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

  /** Resolves when every sandbox that exists now is gone, and the snapshots of ended leases. */
  async allGone(): Promise<void> {
    await Promise.all(this.#room.all().map(({ gone }) => gone));
    await this.#options.snapshots.allGone();
  }

  /** Resolves the next time that the engine is found to be lost, which includes still lost. */
  whenEngineLost(): Promise<string> {
    return this.#engineLost.promise;
  }

  #occupantsOf({ slot, fence }: SlotGrant): Occupant[] {
    return this.#room
      .all()
      .filter(takesRoom)
      .filter(({ grant }) => grant?.slot === slot && grant.fence === fence);
  }

  /** Takes a warm sandbox, or else waits for room and launches one. */
  async #begin(
    grant: SlotGrant,
    start: Start,
    signal: AbortSignal,
  ): Promise<Launch & { wasWarm: boolean }> {
    const { spec, limits, lease } = start;
    const { leaseId, resources } = grant;
    // A holder may rely on its last sandbox's processes being dead. Nobody waits for another's.
    const lacking = (): string | undefined =>
      this.#occupantsOf(grant).length > 0
        ? `slot ${grant.slot}`
        : this.#room.lacking({ held: [resources] }, takesRoom);
    const fitsBesideHeld = (wanted: Resources): boolean =>
      !this.#room.lacking({ held: [wanted] }, isHeld);
    using waiting = new Scope(signal).abortAfter(ROOM_TIMEOUT_MS, () => {
      const held = lacking() ?? "room";
      return new SlotpoolError("busy", `Other sandboxes have not given up the node's ${held}.`);
    });
    const mayBeWarm = Object.values(limits).every((limit) => limit === undefined);
    this.#waiting.add(grant);
    try {
      for (;;) {
        waiting.signal.throwIfAborted();
        // One from a spare slot needs room beside those that are held, whatever was granted.
        const isClear = this.#occupantsOf(grant).length === 0 && fitsBesideHeld(resources);
        const warm = mayBeWarm && isClear ? this.warm.take(spec, resources) : undefined;
        if (warm) {
          this.#assign(warm.occupant, grant, lease);
          // It may have come out of a spare slot, and be larger than what takes its place there.
          this.#makeWay([]);
          return { ...warm, wasWarm: true };
        }
        if (!lacking()) break;
        // Ending warm sandboxes does nothing for a start that held ones keep out.
        this.#makeWay([...this.#waiting].map((each) => each.resources).filter(fitsBesideHeld));
        await abortable(this.#room.whenFreed(), waiting.signal);
      }
    } finally {
      this.#waiting.delete(grant);
    }
    const occupant = this.#room.occupy(newId(), resources);
    this.#assign(occupant, grant, lease);
    const { sidecarImages, blobs } = start;
    const request = {
      spec,
      leaseId,
      sidecarImages,
      blobs,
      limits: { ...resources, ...defined(limits) },
    };
    return { ...this.#launch(occupant, request), wasWarm: false };
  }

  /** Ends warm sandboxes until these would fit, once the dying are gone. */
  #makeWay(held: Resources[]): void {
    while (this.#room.lacking({ held }, isAlive) && this.warm.giveWay());
  }

  /** Only in room that no holder of a slot is about to need, and only while no start has to wait. */
  #startWarm(spec: SandboxSpec, resources: Resources): Launch | undefined {
    if (this.#waiting.size > 0 || !this.#starts.hasRoom || this.health.problem()) return undefined;
    const alive = this.#room.all().filter(isAlive);
    const liveSlots = new Set(alive.map(({ grant }) => grant?.slot));
    const promised = [...this.#options.journal.slots.values()].flatMap(({ slot, holding }) =>
      holding && !liveSlots.has(slot) ? holding.grant.resources : [],
    );
    if (this.#room.lacking({ held: promised, warm: [resources] })) return undefined;
    const occupant = this.#room.occupy(newId(), resources);
    return this.#launch(occupant, { spec, leaseId: undefined, limits: resources });
  }

  #assign(occupant: Occupant, grant: SlotGrant, lease: AbortSignal): void {
    const { container } = occupant;
    occupant.grant = grant;
    const link = onAbort(lease, () => container.end("lease_ended", messageOf(lease.reason)));
    void container.ended.then(() => link[Symbol.dispose]());
  }

  #launch(
    occupant: Occupant,
    request: Omit<LaunchRequest, "id" | "limits"> & { limits: Resources },
  ): Launch {
    const { placement, capacity, toolkits } = this.#options;
    const { id, container } = occupant;
    const limitOf = (key: keyof Resources): number =>
      Math.min(capacity[key], request.limits[key] ?? placement[key]);
    const limits = { cpus: limitOf("cpus"), memoryMiB: limitOf("memoryMiB") };
    const inTurn = async (): Promise<Launching> => {
      // An install takes minutes, so it holds no turn.
      const { toolkit } = request.spec;
      const toolkitVolume = toolkit && (await toolkits.volumeOf(toolkit, container.signal));
      using _turn = await this.#starts.enter(container.signal);
      using slow = new Scope().abortAfter(SLOW_LAUNCH_MS, ignore);
      onAbort(slow.signal, () => this.health.probe.suspect());
      return await this.#launcher.launch(container, { ...request, id, limits, toolkitVolume });
    };
    const launched = inTurn().then((finish) => finish());
    occupant.launched = launched.catch(ignore);
    return { occupant, launched };
  }

  #sandboxOf(launched: Launched, { leaseId }: SlotGrant, signal: AbortSignal): DockerSandbox {
    const { journal, snapshots, transferLimitMiB } = this.#options;
    const { container } = launched.context;
    return new DockerSandbox(launched, {
      journal,
      transferLimitMiB,
      events: this.events,
      takeSnapshot: () => snapshots.take(container, { leaseId, signal }),
    });
  }
}

function defined(limits: Resources): Resources {
  return Object.fromEntries(Object.entries(limits).filter(([, limit]) => limit !== undefined));
}
