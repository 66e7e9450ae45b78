import type { Readable } from "node:stream";
import { messageOf } from "@slotpool/protocol";
import { awakeMs } from "../util/clock.ts";
import { ignore, pause, Scope, sharedController } from "../util/waits.ts";
import { type Engine, EngineError } from "./engine.ts";
import { jsonLines } from "./json-lines.ts";

const PING_INTERVAL_MS = 1000;
const RECONNECT_DELAY_MS = 250;
/** How long an engine may refuse connections, or hang, before its sandboxes are given up. */
const LOST_WHEN_DOWN_MS = 3000;
const LOST_WHEN_HUNG_MS = 60_000;

export type ContainerEvent = "kill" | "die" | "destroy" | "oom";

export interface EngineListener {
  onEvent(event: ContainerEvent, labels: Record<string, string>): void;
  /** Events flow again. The engine repeats those that it remembers, which may not be all. */
  onReconnect(): void;
  /** Called again after each failed ping, for as long as the engine stays lost. */
  onLost(problem: string): void;
}

interface EventMessage {
  Action: ContainerEvent;
  Actor: { Attributes: Record<string, string> };
  time: number;
}

/** Follows the engine's health, and the events of the containers that carry a label. */
export class EngineWatch {
  readonly #engine: Engine;
  readonly #label: string;
  readonly #listener: EngineListener;
  readonly #closed = sharedController();
  #sinceSeconds: number;
  /** Why the engine is down or hung; null while it answers. */
  problem: string | null = null;
  /** When the event stream last broke or a ping last failed, by `performance.now()`. */
  #brokenAtMs = Number.NEGATIVE_INFINITY;

  constructor(engine: Engine, scope: { label: string; sinceMs: number }, listener: EngineListener) {
    this.#engine = engine;
    this.#label = scope.label;
    this.#sinceSeconds = Math.floor(scope.sinceMs / 1000);
    this.#listener = listener;
    void this.#followEvents();
    void this.#followHealth();
  }

  /** Whether our connection to the engine broke or hung, which no sandbox can bring about. */
  brokenSince(timeMs: number): boolean {
    return this.#brokenAtMs >= timeMs;
  }

  /** Pings now, and returns the failure if there is one. */
  async ping(): Promise<unknown> {
    try {
      await this.#engine.ping(this.#closed.signal);
      return undefined;
    } catch (error) {
      this.#brokenAtMs = performance.now();
      return error;
    }
  }

  close(): void {
    this.#closed.abort();
  }

  async #followEvents(): Promise<void> {
    const { signal } = this.#closed;
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      // The pings say what is wrong with the engine.
      await this.#readEvents(isFirst).catch(ignore);
      this.#brokenAtMs = performance.now();
      await pause(RECONNECT_DELAY_MS, signal);
    }
  }

  async #readEvents(isFirst: boolean): Promise<void> {
    using scope = new Scope(this.#closed.signal);
    const stream = await this.#subscribe();
    if (!isFirst) this.#listener.onReconnect();
    for await (const event of jsonLines<EventMessage>(stream, scope.signal)) {
      this.#sinceSeconds = event.time;
      this.#listener.onEvent(event.Action, event.Actor.Attributes);
    }
  }

  async #subscribe(): Promise<Readable> {
    const filters = JSON.stringify({
      type: ["container"],
      label: [this.#label],
      event: ["kill", "die", "destroy", "oom"],
    });
    const stream = await this.#engine.call(
      "stream its events",
      (docker, abortSignal) =>
        docker.getEvents({ since: this.#sinceSeconds, filters, abortSignal }),
      { signal: this.#closed.signal },
    );
    return stream as Readable;
  }

  async #followHealth(): Promise<void> {
    const { signal } = this.#closed;
    let failingSinceMs: number | undefined;
    while (!signal.aborted) {
      const error = await this.ping();
      if (signal.aborted) return;
      if (error === undefined) {
        this.problem = null;
        failingSinceMs = undefined;
      } else {
        this.problem = messageOf(error).slice(0, 1000);
        failingSinceMs ??= awakeMs();
        const isDown = error instanceof EngineError && error.unreachable;
        const patienceMs = isDown ? LOST_WHEN_DOWN_MS : LOST_WHEN_HUNG_MS;
        if (awakeMs() - failingSinceMs >= patienceMs) this.#listener.onLost(this.problem);
      }
      await pause(PING_INTERVAL_MS, signal);
    }
  }
}
