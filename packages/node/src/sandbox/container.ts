import { messageOf, type SandboxEnd, SlotpoolError } from "@slotpool/protocol";
import { type ContainerState, inspectContainer, writtenBytes } from "../engine/containers.ts";
import { type Engine, EngineError } from "../engine/engine.ts";
import type { ContainerEvent, EngineWatch } from "../engine/watch.ts";
import { type Disk, NO_SPACE } from "../health/disk.ts";
import type { StartProbe } from "../health/start-probe.ts";
import { deferred, ignore, pause, sharedController } from "../util/waits.ts";

const INSPECT_TIMEOUT_MS = 20_000;
/** A container's processes die a moment before the engine knows that it has. */
const DEATH_NOTICE_MS = 500;
/** How long the events that explain a container's death may trail it. */
const EVENT_DELAY_MS = 5000;
/** A failure this soon after the engine was seen down or hung is put down to that. */
const OUTAGE_SHADOW_MS = 15_000;
const KILLED_EXIT_CODE = 137;

/** A node's engine, and what tells whether it is well. */
export interface Surroundings {
  engine: Engine;
  watch: EngineWatch;
  disk: Disk;
  probe: StartProbe;
}

/**
 * A sandbox's container as seen from outside: whether it has ended, and whose doing a failure is.
 * That decides between a reward of 0 and a retry, so the engine is blamed only on evidence that
 * code in the sandbox cannot produce.
 */
export class Container {
  readonly engine: Engine;
  readonly name: string;
  readonly watch: EngineWatch;
  readonly #createdAtMs = performance.now();
  readonly #end = deferred<SandboxEnd>();
  readonly #controller = sharedController();
  readonly #disk: Disk;
  readonly #probe: StartProbe;
  readonly #culpritBytes: number;
  #died = false;
  #diskVerdict: Promise<void> | undefined;
  readonly ended = this.#end.promise;
  /** Aborts, with a `sandbox_ended` error, when the sandbox ends. */
  readonly signal = this.#controller.signal;

  constructor({ engine, watch, disk, probe }: Surroundings, name: string) {
    this.engine = engine;
    this.watch = watch;
    this.name = name;
    this.#disk = disk;
    this.#probe = probe;
    this.#culpritBytes = disk.culpritBytes();
  }

  /** The first cause stands. */
  end(cause: SandboxEnd["cause"], message: string): void {
    this.#end.resolve({ cause, message });
    this.#controller.abort(new SlotpoolError("sandbox_ended", message));
  }

  onEvent(event: ContainerEvent): void {
    if (this.#died || this.signal.aborted) return;
    this.#died = true;
    void this.#explainDeath(event);
  }

  /**
   * Ends the sandbox, and throws, if the engine's disk is full. Any write in it may have failed
   * then, and no later result could be trusted.
   */
  async checkDisk(): Promise<void> {
    const problem = this.#diskVerdict || this.signal.aborted ? null : this.#disk.fullProblem();
    if (problem !== null) this.#diskVerdict = this.#endForDisk(problem);
    if (this.#diskVerdict === undefined) return;
    await this.#diskVerdict;
    this.signal.throwIfAborted();
  }

  /** Ends the sandbox if its container no longer runs. Throws if the engine cannot say. */
  async check(): Promise<void> {
    if (this.signal.aborted) return;
    const state = await this.#inspect();
    if (state?.paused) {
      this.end("sandbox_killed", "The sandbox's container was paused through the Docker engine.");
    }
    if (state?.running) return;
    await pause(EVENT_DELAY_MS, this.signal);
    if (this.#died) await this.ended;
    else if (this.watch.brokenSince(this.#createdAtMs)) this.#endWithEngine();
    else if (state === undefined) this.#endAsKilled();
    else this.#endFromInside(state);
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
    return new SlotpoolError("sandbox_unusable", `Could not ${action} in the sandbox: ${detail}`);
  }

  #inspect(): Promise<ContainerState | undefined> {
    const options = { timeoutMs: INSPECT_TIMEOUT_MS, signal: this.signal };
    return inspectContainer(this.engine, this.name, options);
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

  async #endForDisk(problem: string): Promise<void> {
    const options = { timeoutMs: INSPECT_TIMEOUT_MS, signal: this.signal };
    const bytes = await writtenBytes(this.engine, this.name, options).catch(() => 0);
    if (bytes < this.#culpritBytes) this.end("engine_failed", problem);
    else
      this.end(
        "exited",
        `The sandbox filled its node's disk with ${Math.round(bytes / 2 ** 20)} MiB of files.`,
      );
  }

  #endWithEngine(): void {
    this.end("engine_failed", "The sandbox's container stopped while its engine was away.");
  }

  #endAsKilled(): void {
    this.end("sandbox_killed", "The sandbox's container was stopped through the Docker engine.");
  }

  #endFromInside(state: ContainerState | undefined): void {
    // The engine sets its flag when any process runs out of memory, even one that did not matter.
    if (state?.outOfMemory && state.exitCode === KILLED_EXIT_CODE) {
      this.end("out_of_memory", "The sandbox's main process was killed at the memory limit.");
    } else {
      const code = state ? ` with code ${state.exitCode}` : "";
      this.end("exited", `The sandbox's main process exited${code}.`);
    }
  }
}
