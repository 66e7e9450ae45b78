import { messageOf, type SandboxEnd, SlotpoolError } from "@slotpool/protocol";
import { type ContainerState, inspectContainer } from "../engine/containers.ts";
import { type Engine, EngineError } from "../engine/engine.ts";
import type { ContainerEvent, EngineWatch } from "../engine/watch.ts";
import { deferred, ignore, pause, sharedController } from "../util/waits.ts";

const INSPECT_TIMEOUT_MS = 20_000;
/** A container's processes die a moment before the engine knows that it has. */
const DEATH_NOTICE_MS = 500;
/** How long the events that explain a container's death may trail it. */
const EVENT_DELAY_MS = 5000;
/** A failure this soon after the engine was seen down or hung is put down to that. */
const OUTAGE_SHADOW_MS = 15_000;
const KILLED_EXIT_CODE = 137;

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
  #died = false;
  readonly ended = this.#end.promise;
  /** Aborts, with a `sandbox_ended` error, when the sandbox ends. */
  readonly signal = this.#controller.signal;

  constructor(engine: Engine, watch: EngineWatch, name: string) {
    this.engine = engine;
    this.watch = watch;
    this.name = name;
  }

  /** The first cause stands. */
  end(cause: SandboxEnd["cause"], message: string): void {
    this.#end.resolve({ cause, message });
    this.#controller.abort(new SlotpoolError("sandbox_ended", message));
  }

  onEvent(event: ContainerEvent): void {
    if (this.#died || this.signal.aborted) return;
    // The engine reports a kill before the death that it causes, and only when asked for one.
    if (event !== "die") {
      this.end("sandbox_killed", "The sandbox's container was stopped through the Docker engine.");
      return;
    }
    this.#died = true;
    void this.#inspect().then(
      (state) => this.#endFromInside(state),
      () => this.#endFromInside(undefined),
    );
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
    else if (state === undefined) this.onEvent("destroy");
    else if (this.watch.brokenSince(this.#createdAtMs)) {
      this.end("engine_failed", "The sandbox's container stopped while its engine was away.");
    } else this.#endFromInside(state);
  }

  /** The error to throw for an operation that failed. `action` completes "Could not". */
  async explain(action: string, error: unknown): Promise<SlotpoolError> {
    const failedAtMs = performance.now();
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
    return new SlotpoolError("sandbox_unusable", `Could not ${action} in the sandbox: ${detail}`);
  }

  #inspect(): Promise<ContainerState | undefined> {
    const options = { timeoutMs: INSPECT_TIMEOUT_MS, signal: this.signal };
    return inspectContainer(this.engine, this.name, options);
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
