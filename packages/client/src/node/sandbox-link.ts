import { hasCause, messageOf, SandboxEnd, SlotpoolError } from "@slotpool/protocol";
import type { z } from "zod";
import type { Call } from "../http.ts";
import { Absence } from "./absence.ts";
import type { NodeLink, Try } from "./node-link.ts";
import { follow } from "./signals.ts";

/** The news of an end can overtake the reply to a call that finished just before it. */
const LAST_REPLIES_MS = 1000;

/** The calls to one sandbox, and the watch for its end, which fails them. */
export class SandboxLink {
  readonly path: string;
  readonly ended: Promise<SandboxEnd>;
  readonly absence = new Absence();
  #end: SandboxEnd | undefined;
  #announce: (end: SandboxEnd) => void = () => {};
  readonly #calls = follow([]);
  readonly #watching = new AbortController();

  constructor(
    readonly node: NodeLink,
    readonly id: string,
  ) {
    this.path = `/v1/sandboxes/${id}`;
    this.ended = new Promise((resolve) => {
      this.#announce = resolve;
    });
    void this.#watch();
  }

  /** Aborts, with a `sandbox_ended` error, when calls in flight are given up. */
  get signal(): AbortSignal {
    return this.#calls.signal;
  }

  /** Ends the sandbox on this side, with every call to it. The first cause stands. */
  end(end: SandboxEnd): void {
    this.#calls.abort(this.#endedError(this.#record(end)));
    // The node answers the watch after a stop. Hanging up first would cost the connection.
    if (end.cause === "stopped") setTimeout(() => this.#watching.abort(), LAST_REPLIES_MS).unref();
    else this.#watching.abort();
  }

  /** Runs one operation, under a signal that also aborts when the sandbox ends. */
  async run<T>(
    callerSignal: AbortSignal | undefined,
    operation: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    if (this.#end) throw this.#endedError(this.#end);
    using scope = follow([callerSignal, this.signal]);
    try {
      return await operation(scope.signal);
    } catch (error) {
      callerSignal?.throwIfAborted();
      if (hasCause(error, "node_lost")) this.end({ cause: "node_lost", message: error.message });
      // Waiting for the cause keeps a caller's prompt `stop` from taking its place.
      if (hasCause(error, "node_lost", "sandbox_ended")) throw this.#endedError(await this.ended);
      throw error;
    }
  }

  /** Calls a route under the sandbox's path. */
  ask<T>(call: Call, schema: z.ZodType<T>): Promise<T> {
    const path = this.path + call.path;
    return this.run(call.signal, (signal) => this.node.ask({ ...call, path, signal }, schema));
  }

  async #watch(): Promise<void> {
    const { signal } = this.#watching;
    const call = { method: "GET", path: `${this.path}/end`, signal } as const;
    const listen = (current: Try): Promise<SandboxEnd> => {
      const heard = (): void => {
        current.heard();
        this.absence.heard();
      };
      return this.node
        .read(call, SandboxEnd, { ...current, heard }, (end) => end)
        .catch((error: unknown) => {
          this.absence.broken();
          throw error;
        });
    };
    try {
      const end = this.#record(await this.node.persist(signal, listen));
      setTimeout(() => this.end(end), LAST_REPLIES_MS).unref();
    } catch (error) {
      this.end({ cause: "node_lost", message: messageOf(error) });
    }
  }

  #record(end: SandboxEnd): SandboxEnd {
    this.absence.stop();
    this.#end ??= end;
    this.#announce(this.#end);
    return this.#end;
  }

  #endedError({ cause, message }: SandboxEnd): SlotpoolError {
    return new SlotpoolError("sandbox_ended", `Sandbox ${this.id} ended (${cause}): ${message}`);
  }
}

/** For a kill or a close, whose work the sandbox's end has done. */
export function ignoreEnded(error: unknown): void {
  if (!hasCause(error, "sandbox_ended")) throw error;
}
