import {
  hasCause,
  SlotpoolError,
  type Terminal,
  type TerminalOutput,
  TerminalRequest,
} from "@slotpool/protocol";
import { z } from "zod";
import { killSessions } from "../commands/kill-sessions.ts";
import { MarkReader, newMark, parsePid } from "../commands/marks.ts";
import { type Defaults, FIND_PROGRAM, launchScript } from "../commands/scripts.ts";
import { OPEN_TIMEOUT_MS } from "../commands/shell.ts";
import { type Exec, exitCodeOf, resizeExec, startExec } from "../engine/execs.ts";
import { ByteTail } from "../util/byte-tail.ts";
import { parse } from "../util/parse.ts";
import { abortable, deferred, ignore, onAbort, pause, Scope } from "../util/waits.ts";
import { type Container, KILLED_EXIT_CODE } from "./container.ts";

const OUTPUT_BYTES = 1024 * 1024;
const UNREAD_INPUT_BYTES = 4 * 1024 * 1024;
const DEFAULT_SIZE = { columns: 80, rows: 24 };
/** The engine closes a process's stream a moment before it knows the exit code. */
const EXIT_POLL = { attempts: 100, delayMs: 50 };

const Size = TerminalRequest.pick({ columns: true, rows: true }).required();
const Read = z.object({ offset: z.int().min(0), waitMs: z.number().min(0) });

/** The end of a terminal's connection and of the engine's events are noticed about together. */
const SAME_BREAK_MS = 1000;

/** Hears of a terminal's program, by its pid. */
export interface TerminalListener {
  /** The program waits for this, and does not begin if it fails. */
  beforeBegin(pid: number): Promise<void>;
  onExit(pid: number): void;
}

/** A program on the terminal of a Docker exec. */
export class DockerTerminal implements Terminal {
  readonly #container: Container;
  readonly #exec: Exec;
  readonly #output = new ByteTail(OUTPUT_BYTES);
  readonly #readers = new Set<() => void>();
  readonly #hungUp = deferred();
  readonly #pid = deferred<number | undefined>();
  readonly #begun = deferred();
  #exit: { code: number | null } | null = null;
  #closed: Promise<void> | undefined;
  /** Resolves once it is known why the terminal hung up. */
  readonly #explained = deferred();
  /** Resolves when the program no longer has the terminal. */
  readonly hungUp = this.#hungUp.promise;

  private constructor(container: Container, exec: Exec, mark: string) {
    this.#container = container;
    this.#exec = exec;
    const link = onAbort(container.signal, () => exec.socket.destroy());
    exec.socket.on("close", () => {
      link[Symbol.dispose]();
      this.#hungUp.resolve();
    });
    this.#listen(mark);
    container.output.limit(exec.socket);
  }

  static async open(
    container: Container,
    defaults: Defaults,
    request: TerminalRequest,
    listener: TerminalListener,
  ): Promise<DockerTerminal> {
    using scope = new Scope(container.signal).abortAfter(
      OPEN_TIMEOUT_MS,
      () => new Error(`it did not answer in ${OPEN_TIMEOUT_MS / 1000} s`),
    );
    const mark = newMark();
    const env = { TERM: "xterm-256color", ...request.env };
    // A terminal can be sized only once it exists, so the program waits for a line from us.
    const script = [
      FIND_PROGRAM,
      `printf '%s pid %s\\n' '${mark}' $$; read -r _sp_rest || exit; printf '%s begun\\n' '${mark}'`,
      launchScript({ ...request, env }, defaults),
    ].join("\n");
    const spec = { argv: ["/bin/sh", "-c", script], user: request.user, tty: true };
    let exec: Exec | undefined;
    try {
      exec = await startExec(container.engine, container.name, spec, scope.signal);
      const terminal = new DockerTerminal(container, exec, mark);
      await terminal.#begin(request, listener, scope.signal);
      return terminal;
    } catch (error) {
      exec?.socket.destroy();
      const failure = await container.explain("open a terminal", error);
      throw hasCause(error, "store_failed") && !container.signal.aborted ? error : failure;
    }
  }

  async write(bytes: Buffer): Promise<void> {
    this.#container.signal.throwIfAborted();
    const { socket } = this.#exec;
    if (socket.destroyed) {
      await this.#explained.promise;
      this.#container.signal.throwIfAborted();
      throw new SlotpoolError("conflict", "The terminal's program has exited.");
    }
    if (socket.writableLength > UNREAD_INPUT_BYTES) {
      throw new SlotpoolError(
        "sandbox_unusable",
        "The terminal's program is not reading its input.",
      );
    }
    socket.write(bytes);
  }

  async read(offset: number, waitMs: number, signal?: AbortSignal): Promise<TerminalOutput> {
    parse(Read, { offset, waitMs }, "read of a terminal");
    if (offset >= this.#output.total && this.#exit === null) {
      using scope = new Scope(this.#container.signal, signal);
      const wake = (): void => scope.abort();
      this.#readers.add(wake);
      await pause(waitMs, scope.signal);
      this.#readers.delete(wake);
    }
    signal?.throwIfAborted();
    this.#container.signal.throwIfAborted();
    const unread = Math.max(0, this.#output.total - offset);
    const bytes = this.#output.last(unread);
    const droppedBytes = unread - bytes.length;
    return { bytes, offset: this.#output.total, droppedBytes, exit: this.#exit };
  }

  async resize(columns: number, rows: number): Promise<void> {
    const size = parse(Size, { columns, rows }, "terminal size");
    const { engine, signal } = this.#container;
    signal.throwIfAborted();
    if (this.#exec.socket.destroyed) return;
    try {
      await resizeExec(engine, this.#exec.id, size, signal);
    } catch (error) {
      const failure = await this.#container.explain("resize a terminal", error);
      if (signal.aborted || !this.#exec.socket.destroyed) throw failure;
    }
  }

  close(): Promise<void> {
    this.#closed ??= this.#kill();
    return this.#closed;
  }

  /** Lets go of the program. An abrupt end of the connection would make the engine hang it up. */
  detach(): Promise<void> {
    this.#exec.socket.end();
    return this.hungUp;
  }

  async #kill(): Promise<void> {
    const pid = await this.#pid.promise;
    try {
      if (pid !== undefined) await killSessions(this.#container, [pid]);
    } catch (error) {
      if (!this.#container.signal.aborted) throw error;
    } finally {
      this.#exec.socket.destroy();
    }
  }

  /** Until the program begins, the output is kept only to say why it did not. */
  #listen(mark: string): void {
    let hasBegun = false;
    const preamble = new ByteTail(500);
    const reader = new MarkReader(mark, {
      onBytes: (bytes) => {
        (hasBegun ? this.#output : preamble).push(bytes);
        this.#wakeReaders();
      },
      onNote: ([kind, value]) => {
        if (kind === "pid") this.#pid.resolve(parsePid(value));
        if (kind !== "begun") return;
        hasBegun = true;
        this.#begun.resolve();
      },
    });
    this.#exec.socket.on("data", (chunk: Buffer) => reader.push(chunk));
    void this.hungUp.then(async () => {
      reader.flush();
      if (hasBegun) this.#exit = { code: await this.#explainHangUp() };
      else this.#output.push(preamble.last());
      this.#explained.resolve();
      this.#wakeReaders();
    });
  }

  async #begin(
    request: TerminalRequest,
    listener: TerminalListener,
    signal: AbortSignal,
  ): Promise<void> {
    const failed = this.hungUp.then(() => {
      throw new Error(this.#output.last().toString().trim() || "its shell exited at once");
    });
    const pid = await abortable(Promise.race([this.#pid.promise, failed]), signal);
    if (pid !== undefined) {
      void this.#explained.promise.then(() => listener.onExit(pid));
      await listener.beforeBegin(pid);
    }
    const { columns = DEFAULT_SIZE.columns, rows = DEFAULT_SIZE.rows } = request;
    await resizeExec(this.#container.engine, this.#exec.id, { columns, rows }, signal);
    this.#exec.socket.write("\n");
    await abortable(Promise.race([this.#begun.promise, failed]), signal);
  }

  /** Returns the exit code. A broken connection may have killed the program, and ends the sandbox. */
  async #explainHangUp(): Promise<number | null> {
    const { watch } = this.#container;
    const hungUpAtMs = performance.now();
    const code = await this.#exitCode().catch(() => watch.ping().then(() => null));
    if (this.#closed === undefined && watch.brokenSince(hungUpAtMs - SAME_BREAK_MS)) {
      this.#container.end("engine_failed", "The connection to the engine broke under a terminal.");
    }
    await this.#container.checkDisk().catch(ignore);
    return code;
  }

  async #exitCode(): Promise<number | null> {
    const { engine, signal } = this.#container;
    for (let attempt = 0; attempt < EXIT_POLL.attempts; attempt++) {
      const code = await exitCodeOf(engine, this.#exec.id, signal);
      if (code === KILLED_EXIT_CODE) await this.#container.check().catch(ignore);
      if (code !== null) return code;
      await pause(EXIT_POLL.delayMs, signal);
    }
    return null;
  }

  #wakeReaders(): void {
    for (const wake of this.#readers) wake();
  }
}
