import { POOL_KEY } from "@slotpool/store";
import type { Redis } from "ioredis";

const CHANNEL = `${POOL_KEY}:events`;

export type PoolEvent = "room" | `lease ${string}` | `run ${string}`;

export interface Watch extends Disposable {
  /** Returns once the event has come since the last call, after `waitMs`, or on `hurry`. */
  next(waitMs: number, signal: AbortSignal, hurry?: AbortSignal): Promise<void>;
}

/** What the Lua scripts announce to every scheduler. An event only saves time: none is relied on. */
export class Events {
  private readonly listeners = new Map<string, Set<() => void>>();
  private readonly hurried = new WeakMap<AbortSignal, Set<() => void>>();

  /** `subscriber` is a connection that does nothing else. */
  constructor(private readonly subscriber: Redis) {}

  async start(): Promise<void> {
    this.subscriber.on("message", (_channel: string, lines: string) => {
      for (const event of lines.split("\n")) this.emit(event);
    });
    await this.subscriber.subscribe(CHANNEL);
    // Any event may have been missed while the connection was down.
    this.subscriber.on("ready", () => {
      for (const event of this.listeners.keys()) this.emit(event);
    });
  }

  /** Returns the way to stop listening. */
  on(event: PoolEvent, listener: () => void): () => void {
    const listeners = this.listeners.get(event) ?? new Set();
    this.listeners.set(event, listeners.add(listener));
    return () => {
      listeners.delete(listener);
      if (listeners.size === 0) this.listeners.delete(event);
    };
  }

  /** Start watching before reading the state, so that nothing falls between the two. */
  watch(event: PoolEvent): Watch {
    let hasCome = false;
    let wake: (() => void) | undefined;
    const stop = this.on(event, () => {
      hasCome = true;
      wake?.();
    });
    const next = async (
      waitMs: number,
      signal: AbortSignal,
      hurry?: AbortSignal,
    ): Promise<void> => {
      if (!hasCome && !signal.aborted && !hurry?.aborted) {
        const waits = hurry && this.waitsEndedBy(hurry);
        await new Promise<void>((resolve) => {
          const done = (): void => {
            clearTimeout(timer);
            signal.removeEventListener("abort", done);
            waits?.delete(done);
            resolve();
          };
          const timer = setTimeout(done, waitMs);
          signal.addEventListener("abort", done);
          waits?.add(done);
          wake = done;
        });
      }
      hasCome = false;
      signal.throwIfAborted();
    };
    return { next, [Symbol.dispose]: stop };
  }

  /** Every long poll shares one signal, and adding to a signal's listeners walks them all. */
  private waitsEndedBy(hurry: AbortSignal): Set<() => void> {
    const known = this.hurried.get(hurry);
    if (known) return known;
    const waits = new Set<() => void>();
    hurry.addEventListener("abort", () => {
      for (const done of waits) done();
    });
    this.hurried.set(hurry, waits);
    return waits;
  }

  /** Tells this scheduler alone. */
  emit(event: string): void {
    for (const listener of this.listeners.get(event) ?? []) listener();
  }
}
