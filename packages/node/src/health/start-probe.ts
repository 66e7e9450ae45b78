import { messageOf } from "@slotpool/protocol";
import {
  createContainer,
  type Placement,
  removeContainer,
  startContainer,
} from "../engine/containers.ts";
import type { Engine } from "../engine/engine.ts";
import { importEmptyImage, inspectImage } from "../engine/images.ts";
import { ignore, onAbort, pause, Scope, sharedController } from "../util/waits.ts";

const IMAGE = "slotpool-probe:1";
const INTERVAL_MS = 3000;
const SLOW_MS = 30_000;
const IMPORT_TIMEOUT_MS = 120_000;

export const probeNameOf = (nodeId: string): string => `slotpool-probe-${nodeId}`;

/**
 * Tells a node that cannot start containers from a task whose image is bad, by starting one that no
 * task has a say in. Its image is empty, so all that runs is the engine's own init, which exits.
 */
export class StartProbe {
  /** Why containers do not start; null while they do. */
  problem: string | null = null;
  readonly #closed = sharedController();
  #checking: Promise<void> | undefined;
  #isSuspect = false;
  #isWatching = false;

  constructor(
    private readonly engine: Engine,
    private readonly name: string,
    private readonly placement: Placement,
  ) {}

  /** Probes soon, and then again and again until one works. */
  suspect(): void {
    this.#isSuspect = true;
    if (!this.#isWatching) void this.#watch();
  }

  /** Brings `problem` up to date. */
  check(): Promise<void> {
    this.#checking ??= this.#probe().finally(() => {
      this.#checking = undefined;
    });
    return this.#checking;
  }

  /** Resolves once the last probe's container is gone. */
  async close(): Promise<void> {
    this.#closed.abort();
    await this.#checking;
  }

  async #watch(): Promise<void> {
    const { signal } = this.#closed;
    this.#isWatching = true;
    while (!signal.aborted && (this.#isSuspect || this.problem !== null)) {
      this.#isSuspect = false;
      await this.check();
      await pause(INTERVAL_MS, signal);
    }
    this.#isWatching = false;
  }

  async #probe(): Promise<void> {
    if (this.#closed.signal.aborted) return;
    using slow = new Scope().abortAfter(SLOW_MS, () => `one has taken over ${SLOW_MS / 1000} s.`);
    onAbort(slow.signal, () => this.#fail(slow.signal.reason));
    try {
      await this.#start();
      this.problem = null;
    } catch (error) {
      this.#fail(error);
    }
    // The next probe, or the node's next start, removes what this misses.
    slow[Symbol.dispose]();
    await removeContainer(this.engine, this.name).catch(ignore);
  }

  async #start(): Promise<void> {
    const { engine, name, placement } = this;
    using scope = new Scope(this.#closed.signal).abortAfter(
      IMPORT_TIMEOUT_MS,
      () => new Error("no image could be made."),
    );
    await removeContainer(engine, name, scope.signal);
    if (!(await inspectImage(engine, IMAGE, scope.signal))) {
      await importEmptyImage(engine, IMAGE, scope.signal);
    }
    const process = { command: ["/nothing"], init: true, workdir: "/", env: {} };
    await createContainer(engine, {
      ...placement,
      ...process,
      name,
      image: IMAGE,
      networkMode: "bridge",
    });
    await startContainer(engine, name);
  }

  #fail(why: unknown): void {
    this.problem = `Containers do not start: ${messageOf(why)}`;
  }
}
