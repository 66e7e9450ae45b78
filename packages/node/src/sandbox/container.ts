import { messageOf, type SandboxEnd, SlotpoolError } from "@slotpool/protocol";
import {
  type ContainerState,
  inspectContainer,
  pidsOf,
  startContainer,
} from "../engine/containers.ts";
import { type Engine, EngineError } from "../engine/engine.ts";
import type { ContainerEvent, EngineWatch } from "../engine/watch.ts";
import { NO_SPACE } from "../health/disk.ts";
import type { DiskGuard } from "../health/disk-guard.ts";
import type { Footprint } from "../health/footprint.ts";
import type { StartProbe } from "../health/start-probe.ts";
import { KEEPER, serviceContainerOf } from "../labels.ts";
import type { Attachment } from "../network/index.ts";
import type { Exit } from "../services/records.ts";
import { Throttle } from "../util/throttle.ts";
import { type Deferred, deferred, ignore, pause, sharedController, within } from "../util/waits.ts";

const INSPECT_TIMEOUT_MS = 20_000;
/** A container's processes die a moment before the engine knows that it has. */
const DEATH_NOTICE_MS = 500;
/** How long the events that explain a container's death may trail it. */
const EVENT_DELAY_MS = 5000;
/** A failure this soon after the engine was seen down or hung is put down to that. */
const OUTAGE_SHADOW_MS = 15_000;
/** What a shell reports for a process that was killed, as all are when their container dies. */
export const KILLED_EXIT_CODE = 137;
/** How long the engine's news of a kill at the memory limit may trail the command's exit. */
const OOM_NOTICE_MS = 500;
/** How long a main process that was asked to exit gets, before the engine kills it. */
const EXIT_GRACE_MS = 500;
/** A fork bomb's count wavers a little below the limit. */
const NEAR_PID_LIMIT = 0.8;
/** For all of a sandbox's commands and terminals together. */
const OUTPUT_BYTES_PER_SECOND = 32 * 2 ** 20;

/** A node's engine, and what tells whether it is well. */
export interface Surroundings {
  engine: Engine;
  watch: EngineWatch;
  diskGuard: DiskGuard;
  probe: StartProbe;
}

/**
 * A sandbox's container as seen from outside: whether it has ended, and whose doing a failure is.
 * That decides between a reward of 0 and a retry, so the engine is blamed only on evidence that
 * code in the sandbox cannot produce.
 *
 * The main container stands for the whole sandbox. It and its sidecars end together, whichever is
 * ended; but a sidecar's exit, and a stop that the holder asks for, are no end.
 */
export class Container {
  readonly engine: Engine;
  readonly name: string;
  readonly watch: EngineWatch;
  readonly #createdAtMs = performance.now();
  readonly #end = deferred<SandboxEnd>();
  readonly #controller = sharedController();
  readonly #diskGuard: DiskGuard;
  readonly #probe: StartProbe;
  readonly #surroundings: Surroundings;
  readonly #main: Container;
  readonly #sidecars = new Map<string, Container>();
  readonly #releases: (() => unknown)[] = [];
  #exited = deferred<Exit>();
  #expectedExit: Deferred<void> | undefined;
  #died = false;
  #isRestarting = false;
  #oom = { atMs: Number.NEGATIVE_INFINITY, next: deferred() };
  /** How much of the engine's disk it may take without being to blame if that fills. */
  readonly fairUse: Footprint;
  /** Where the kernel stops its writes. None on a disk that the node cannot see. */
  readonly ceilingBytes: number | undefined;
  readonly output: Throttle;
  /** An engine that fails to create a container reports its removal, which is not a kill. */
  wasCreated = false;
  /** Whether the node itself has paused it. */
  isFrozen = false;
  /** The engine hung on starting it, and may never remove it. It runs nothing, so it takes no room. */
  isStuck = false;
  /** The container that holds its network, if one does. */
  holder: string | undefined;
  /** The container that owns the sandbox's volumes, if it has any. */
  keeper: Container | undefined;
  /** Set while it does not run, in a sandbox that goes on. */
  exit: Exit | undefined;
  /** How often this node has started it again. */
  restarts = 0;
  endCause: SandboxEnd["cause"] | undefined;
  readonly ended = this.#end.promise;
  /** Aborts, with a `sandbox_ended` error, when the sandbox ends. */
  readonly signal = this.#controller.signal;

  constructor(surroundings: Surroundings, name: string, main?: Container) {
    const { engine, watch, diskGuard, probe } = surroundings;
    this.#surroundings = surroundings;
    this.#main = main ?? this;
    this.output = main?.output ?? new Throttle(OUTPUT_BYTES_PER_SECOND);
    this.engine = engine;
    this.watch = watch;
    this.name = name;
    this.#diskGuard = diskGuard;
    this.#probe = probe;
    this.fairUse = diskGuard.fairUse();
    this.ceilingBytes = diskGuard.ceilingBytes();
  }

  /** The first cause stands. */
  end(cause: SandboxEnd["cause"], message: string): void {
    if (this.endCause !== undefined) return;
    this.endCause = cause;
    this.#end.resolve({ cause, message });
    for (const other of [this.#main, ...this.#sidecars.values()]) other.end(cause, message);
    this.#controller.abort(new SlotpoolError("sandbox_ended", message));
  }

  /** To be called before the container is created, so that it is sure to be removed. */
  addSidecar(service: string): Container {
    const sidecar = new Container(this.#surroundings, serviceContainerOf(this.name, service), this);
    this.#sidecars.set(service, sidecar);
    if (this.endCause) sidecar.end(this.endCause, messageOf(this.signal.reason));
    return sidecar;
  }

  addKeeper(): Container {
    this.keeper = this.addSidecar(KEEPER);
    this.keeper.noteExit({ cause: "stopped" });
    return this.keeper;
  }

  /** By the label that names a container's service. */
  memberOf(service: string | undefined): Container | undefined {
    return service ? this.#sidecars.get(service) : this;
  }

  /** Its own and its sidecars', with the keeper's last. */
  allNames(): string[] {
    const others = [...this.#sidecars.values()].filter((each) => each !== this.keeper);
    return [this, ...others, ...(this.keeper ? [this.keeper] : [])].map(({ name }) => name);
  }

  noteExit(exit: Exit): void {
    this.exit = exit;
    this.#exited.resolve(exit);
  }

  whenExited(): Promise<Exit> {
    return this.#exited.promise;
  }

  /** Whether the processes that it had after so many restarts have died with it, and the sandbox goes on. */
  hasExitedSince(restarts: number): boolean {
    return !this.signal.aborted && (this.exit !== undefined || this.restarts !== restarts);
  }

  /** Starts a sidecar that has exited. */
  async restart(): Promise<void> {
    this.restarts += 1;
    this.#isRestarting = true;
    this.exit = undefined;
    this.#died = false;
    this.#exited = deferred();
    await startContainer(this.engine, this.name).finally(() => {
      this.#isRestarting = false;
    });
  }

  /** The network is released with the sandbox, whose end its loss is. */
  useNetwork(network: Attachment): void {
    this.holder = network.record.holder;
    this.afterRemoval(() => network.release());
    void network.lost.then((why) => this.loseNetwork(why));
  }

  /** Holds on to something until all the sandbox's containers have been removed. */
  keep<T extends Disposable>(resource: T): T {
    this.afterRemoval(() => resource[Symbol.dispose]());
    return resource;
  }

  afterRemoval(release: () => unknown): void {
    this.#main.#releases.push(release);
  }

  /**
   * Whether its main process may be asked to exit, which costs far less than a kill by the engine.
   * Only a sandbox that is done with may: any other could be left for the node's next start.
   */
  expectExit(): boolean {
    if (this.endCause !== "stopped" && this.endCause !== "lease_ended") return false;
    this.#expectedExit = deferred();
    return true;
  }

  /** To be awaited before its removal, which kills whatever still runs. */
  async grace(): Promise<void> {
    if (this.#expectedExit) await within(this.#expectedExit.promise, EXIT_GRACE_MS);
  }

  /** To be called once the container is gone. */
  async release(): Promise<void> {
    await Promise.all(this.#releases.splice(0).map((release) => release()));
  }

  /** No code in the sandbox can reach what holds its network. */
  async loseNetwork(why: string): Promise<void> {
    await this.watch.ping();
    const hadOutage = this.watch.brokenSince(performance.now() - OUTAGE_SHADOW_MS);
    this.end(hadOutage ? "engine_failed" : "sandbox_killed", why);
  }

  /** Ends the sandbox if the holder of its network has stopped, without waiting for that news. */
  async checkNetwork(): Promise<void> {
    await Promise.all([...this.#sidecars.values()].map((each) => each.checkNetwork()));
    if (this.holder === undefined || this.signal.aborted) return;
    if ((await this.#inspect(this.holder))?.running) return;
    await this.loseNetwork("The container that held the sandbox's network has stopped.");
  }

  /** Whether a process has been killed at the memory limit since then. Waits a moment for the news. */
  async ranOutOfMemorySince(timeMs: number): Promise<boolean> {
    if (this.#oom.atMs < timeMs) await within(this.#oom.next.promise, OOM_NOTICE_MS);
    return this.#oom.atMs >= timeMs;
  }

  /** Throws if its node cannot afford a copy of so many of its bytes. */
  assertMayCopy(bytes: number): void {
    this.signal.throwIfAborted();
    if (this.#diskGuard.allowsCopy(this, bytes)) return;
    const size = `${Math.round(bytes / 2 ** 20)} MiB`;
    throw new SlotpoolError("sandbox_unusable", `The node has no room for a copy of ${size}.`);
  }

  /** Ends a sandbox whose own state keeps a command from being killed, which nothing else would stop. */
  async endAsRunaway(why: string): Promise<void> {
    const limit = await this.#reachedPidLimit();
    if (limit === undefined) return this.end("exited", `The sandbox was ended. ${why}`);
    const message = `The sandbox reached its limit of ${limit} processes, and none could be killed.`;
    this.end("out_of_processes", message);
  }

  onEvent(event: ContainerEvent): void {
    if (event === "oom") {
      this.#oom.next.resolve();
      this.#oom = { atMs: performance.now(), next: deferred() };
      return;
    }
    this.#expectedExit?.resolve();
    if (!this.wasCreated || this.#died || this.exit || this.signal.aborted) return;
    this.#died = true;
    void this.#explainDeath(event);
  }

  /**
   * Ends the sandbox, and throws, if the engine's disk is full. Any write in it may have failed
   * then, and no later result could be trusted.
   */
  async checkDisk(): Promise<void> {
    const verdict = this.#diskGuard.verdictOn(this.#main);
    if (verdict === undefined) return;
    await Promise.race([verdict, this.ended]);
    this.signal.throwIfAborted();
  }

  /** Ends the sandbox if its container no longer runs. Throws if the engine cannot say. */
  async check(): Promise<void> {
    if (this.signal.aborted || this.#isRestarting) return;
    const { isFrozen: wasFrozen, restarts } = this;
    const state = await this.#inspect();
    if (state?.paused && !wasFrozen && !this.isFrozen) {
      this.end("sandbox_killed", `${this.#subject()} was paused through the Docker engine.`);
    }
    if (state?.running || this.restarts !== restarts) return;
    if (this.exit) return state ? undefined : this.#endAsKilled();
    const isExplained = Promise.race([this.ended, this.whenExited()]);
    if (await within(isExplained, EVENT_DELAY_MS)) return;
    if (this.#died) await isExplained;
    else if (this.watch.brokenSince(this.#createdAtMs)) this.#endWithEngine();
    else if (state === undefined) this.#endAsKilled();
    else this.#endFromInside(state);
  }

  /** As `check`, for its sidecars too. */
  async checkAll(): Promise<void> {
    await Promise.all([this, ...this.#sidecars.values()].map((each) => each.check()));
  }

  /** The error to throw for an operation that failed. `action` completes "Could not". */
  async explain(action: string, error: unknown): Promise<SlotpoolError> {
    const failedAtMs = performance.now();
    await this.checkDisk().catch(ignore);
    await pause(DEATH_NOTICE_MS, this.signal);
    // The sandbox can hang the engine's calls about it, by a FIFO for /etc/passwd, but not a ping.
    const engineError = await this.check()
      .catch(() => this.engine.ping(this.signal))
      .then(ignore, (failure: SlotpoolError) => failure);
    if (this.signal.aborted) return this.signal.reason;
    if (engineError) return engineError;
    if (error instanceof EngineError && error.unreachable) return error;
    if (this.watch.brokenSince(failedAtMs - OUTAGE_SHADOW_MS)) {
      return error instanceof EngineError
        ? error
        : new EngineError(this.engine.address, action, error);
    }
    const detail = error instanceof EngineError ? error.detail : messageOf(error);
    // The words prove nothing, since a sandbox can bring them about with a link to /dev/full.
    if (NO_SPACE.test(detail)) {
      await this.#probe.check();
      this.#probe.suspect();
      if (this.#probe.problem !== null) return new EngineError(this.engine.address, action, error);
    }
    const limit = await this.#reachedPidLimit();
    const why =
      limit === undefined ? detail : `it is at its limit of ${limit} processes. ${detail}`;
    return new SlotpoolError("sandbox_unusable", `Could not ${action} in the sandbox: ${why}`);
  }

  async #reachedPidLimit(): Promise<number | undefined> {
    const options = { timeoutMs: INSPECT_TIMEOUT_MS, signal: this.signal };
    const pids = await pidsOf(this.engine, this.name, options).catch(() => undefined);
    const { current = 0, limit = Infinity } = pids ?? {};
    return current >= limit * NEAR_PID_LIMIT ? limit : undefined;
  }

  #inspect(name = this.name): Promise<ContainerState | undefined> {
    const options = { timeoutMs: INSPECT_TIMEOUT_MS, signal: this.signal };
    return inspectContainer(this.engine, name, options);
  }

  /** The engine reports a kill before the death that it causes, and only when asked for one. */
  async #explainDeath(event: ContainerEvent): Promise<void> {
    const heardAtMs = performance.now();
    await this.checkDisk().catch(ignore);
    // An engine that shuts down stops listening, and then kills its containers.
    await this.watch.ping();
    if (this.watch.brokenSince(heardAtMs - OUTAGE_SHADOW_MS)) this.#endWithEngine();
    else if (event !== "die") this.#endAsKilled();
    else this.#endFromInside(await this.#inspect().catch(() => undefined));
  }

  #endWithEngine(): void {
    this.end("engine_failed", `${this.#subject()} stopped while its engine was away.`);
  }

  #endAsKilled(): void {
    this.end("sandbox_killed", `${this.#subject()} was stopped through the Docker engine.`);
  }

  #subject(): string {
    return this.#main === this ? "The sandbox's container" : `The sandbox's container ${this.name}`;
  }

  #endFromInside(state: ContainerState | undefined): void {
    // The engine sets its flag when any process runs out of memory, even one that did not matter.
    const isOutOfMemory = state?.outOfMemory && state.exitCode === KILLED_EXIT_CODE;
    if (this.#main !== this) {
      const cause = isOutOfMemory ? "out_of_memory" : "exited";
      this.noteExit(this.exit ?? { cause, code: state?.exitCode });
    } else if (isOutOfMemory) {
      this.end("out_of_memory", "The sandbox's main process was killed at the memory limit.");
    } else {
      const code = state ? ` with code ${state.exitCode}` : "";
      this.end("exited", `The sandbox's main process exited${code}.`);
    }
  }
}
