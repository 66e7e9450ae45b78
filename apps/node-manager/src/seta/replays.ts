import { createHash } from "node:crypto";
import { HttpError } from "@slotpool/service";
import { type ExecReply, unfinished } from "./exec.ts";
import type { RequestLog } from "./request-log.ts";

const KEPT_MS = 300_000;
const BOUNDS = { entries: 500_000, chars: 128 * 1024 * 1024 };

const TOO_MUCH = Promise.resolve(
  unfinished("This request_id has run already, and its output is no longer kept."),
);

const CUT =
  "The node manager has restarted since this request_id was sent. Its command is not run again, " +
  "and may or may not have finished.";

/** The commands that were given a `request_id`, so that none runs twice. */
export class Replays {
  readonly #running = new Map<string, Promise<ExecReply>>();
  /** Oldest first, as is the next. */
  readonly #finished = new Map<string, { reply: Promise<ExecReply>; atMs: number }>();
  readonly #outputChars = new Map<string, number>();
  #totalChars = 0;

  constructor(
    private readonly log: RequestLog | undefined,
    private readonly bounds = BOUNDS,
  ) {
    const cut = Promise.reject(new HttpError(500, CUT));
    cut.catch(() => {});
    for (const key of log?.read() ?? []) this.#keep(key, cut, 0);
    this.#compactLog();
  }

  /** Joins or replays the command with this id, or else calls `run`. */
  once(sessionId: string, requestId: string, run: () => Promise<ExecReply>): Promise<ExecReply> {
    const key = createHash("sha256")
      .update(JSON.stringify([sessionId, requestId]))
      .digest("base64");
    const earlier = this.#running.get(key) ?? this.#finished.get(key)?.reply;
    if (earlier) return earlier;
    this.log?.add(key);
    const reply = run();
    this.#running.set(key, reply);
    reply.then(
      ({ stdout }) => this.#keep(key, reply, stdout.length),
      () => this.#keep(key, reply, 0),
    );
    return reply;
  }

  /** Forgets the results that have been kept long enough, and counts them. */
  purge(): number {
    const before = this.#finished.size;
    for (const [key, { atMs }] of this.#finished) {
      if (Date.now() - atMs <= KEPT_MS) break;
      this.#forget(key);
    }
    this.#compactLog();
    return before - this.#finished.size;
  }

  #compactLog(): void {
    try {
      this.log?.replace([...this.#finished.keys(), ...this.#running.keys()]);
    } catch {
      // The longer log is still true, and a full disk must not keep the node from starting.
    }
  }

  #keep(key: string, reply: Promise<ExecReply>, chars: number): void {
    this.#running.delete(key);
    this.#finished.set(key, { reply, atMs: Date.now() });
    this.#outputChars.set(key, chars);
    this.#totalChars += chars;
    for (const oldest of this.#finished.keys()) {
      if (this.#finished.size <= this.bounds.entries) break;
      this.#forget(oldest);
    }
    // The id outlasts its output: an error is better than a second run.
    for (const oldest of this.#outputChars.keys()) {
      const entry = this.#finished.get(oldest);
      if (this.#totalChars <= this.bounds.chars || !entry) break;
      this.#uncount(oldest);
      entry.reply = TOO_MUCH;
    }
  }

  #forget(key: string): void {
    this.#uncount(key);
    this.#finished.delete(key);
  }

  #uncount(key: string): void {
    this.#totalChars -= this.#outputChars.get(key) ?? 0;
    this.#outputChars.delete(key);
  }
}
