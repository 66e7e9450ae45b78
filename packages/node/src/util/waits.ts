import { setMaxListeners } from "node:events";
import { awakeMs } from "./clock.ts";

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve: (value: T) => void = () => {};
  const promise = new Promise<T>((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/** A controller whose signal many operations listen to at once. */
export function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

/** Calls `listener` when the signal aborts, or now if it has. Disposing of the result stops that. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): Disposable {
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return { [Symbol.dispose]: () => signal?.removeEventListener("abort", listener) };
}

/** Aborts when any of its parents does. Unlike `AbortSignal.any` on Node 20, it lets go of them. */
export class Scope implements Disposable {
  readonly #controller = sharedController();
  readonly #links: Disposable[];
  #timer: NodeJS.Timeout | undefined;
  readonly signal = this.#controller.signal;

  constructor(...parents: (AbortSignal | undefined)[]) {
    this.#links = parents.map((parent) => onAbort(parent, () => this.abort(parent?.reason)));
  }

  abort(reason?: unknown): void {
    this.#controller.abort(reason);
  }

  /** Sets the deadline, in place of any earlier one. A pause of this process does not count. */
  abortAfter(delayMs: number, reason: () => unknown): this {
    clearTimeout(this.#timer);
    const dueMs = awakeMs() + delayMs;
    const wait = (waitMs: number): void => {
      this.#timer = setTimeout(
        () => {
          const leftMs = dueMs - awakeMs();
          if (leftMs > 0) wait(leftMs);
          else this.abort(reason());
        },
        Math.min(Math.ceil(waitMs), MAX_TIMER_MS),
      );
    };
    wait(delayMs);
    return this;
  }

  [Symbol.dispose](): void {
    clearTimeout(this.#timer);
    for (const link of this.#links) link[Symbol.dispose]();
  }
}

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Settles as `promise` does, or rejects with the signal's reason if that comes first. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const link = onAbort(signal, () => reject(signal?.reason));
    promise.then(resolve, reject).finally(() => link[Symbol.dispose]());
  });
}

/** The promise's value, or undefined if it takes longer than `limitMs`. */
export function within<T>(promise: Promise<T>, limitMs: number): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(undefined), limitMs);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Waits for `delayMs`, or less if the signal aborts. Never throws. */
export async function pause(delayMs: number, signal: AbortSignal | undefined): Promise<void> {
  using scope = new Scope(signal).abortAfter(delayMs, () => "elapsed");
  await new Promise<void>((resolve) => onAbort(scope.signal, resolve));
}

export function ignore(): void {}
