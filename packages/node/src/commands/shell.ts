import type { Duplex } from "node:stream";
import type { OutputListener } from "@slotpool/protocol";
import { frameReader, startExec } from "../engine/execs.ts";
import type { Container } from "../sandbox/container.ts";
import { ByteTail } from "../util/byte-tail.ts";
import { abortable, deferred, ignore, onAbort, Scope } from "../util/waits.ts";
import { MarkReader, newMark, parsePid, untilMarked } from "./marks.ts";
import relay from "./relay.sh?raw";
import { type Defaults, FIND_PROGRAM, type Launch, runScript, withoutComments } from "./scripts.ts";
import script from "./shell.sh?raw";

export const OPEN_TIMEOUT_MS = 60_000;
/** When the shell of idle.sh dies of this signal, which no program uses, idle.sh exits. */
const DISMISSAL_SIGNAL = 64;
const RELAY = FIND_PROGRAM + withoutComments(relay);
const PRELUDE = FIND_PROGRAM + withoutComments(script);

/** One command on a shell. */
export interface Run {
  /** The command's pid, and so its session. Until it is known, the command has not begun. */
  pid: number | undefined;
  /** The exit code, or undefined if the shell broke first. */
  exited: Promise<number | undefined>;
  /** Whether the shell can take another command. Pending while a background process holds it. */
  freed: Promise<boolean>;
  /** Passes on the last of the output, and no more after it. */
  stopListening(): void;
}

function openingScope(container: Container, signal: AbortSignal | undefined): Scope {
  return new Scope(container.signal, signal).abortAfter(
    OPEN_TIMEOUT_MS,
    () => new Error(`it did not answer in ${OPEN_TIMEOUT_MS / 1000} s`),
  );
}

/** A `/bin/sh` in the sandbox that stays open and runs one command at a time; see shell.sh. */
export class Shell {
  readonly user: string | undefined;
  readonly #socket: Duplex;
  #onBytes: OutputListener = ignore;
  #onClose: () => void = ignore;
  /** Whether it waits for a command. */
  #isFree = false;
  /** The shell's own pid and session. */
  pid = 0;
  /** Whether what it was given to do first went well. */
  isPrepared = false;

  /** `endMark` is for a stream that stays open after the shell's exit, and tells of it instead. */
  private constructor(
    socket: Duplex,
    user: string | undefined,
    container: Container,
    endMark?: string,
  ) {
    this.user = user;
    this.#socket = socket;
    const link = onAbort(container.signal, () =>
      endMark && this.#isFree && container.expectExit() ? this.#dismiss() : this.close(),
    );
    const onBytes: OutputListener = (stream, bytes) => this.#onBytes(stream, bytes);
    socket.on(
      "data",
      frameReader(endMark ? untilMarked(endMark, onBytes, () => this.close()) : onBytes),
    );
    container.output.limit(socket);
    socket.on("close", () => {
      link[Symbol.dispose]();
      this.#onClose();
    });
  }

  static async open(
    container: Container,
    user: string | undefined,
    signal: AbortSignal,
  ): Promise<Shell> {
    using scope = openingScope(container, signal);
    let shell: Shell | undefined;
    try {
      const spec = { argv: ["/bin/sh"], user, tty: false };
      const { socket } = await startExec(container.engine, container.name, spec, scope.signal);
      shell = new Shell(socket, user, container);
      await abortable(shell.#greet(), scope.signal);
      return shell;
    } catch (error) {
      shell?.close();
      signal.throwIfAborted();
      throw await container.explain("start a shell", error);
    }
  }

  /**
   * The shell that idle.sh runs on its own streams, once it has run `preparation`, which costs far
   * less than a command. Undefined if it could not start one.
   */
  static async ofMainProcess(
    container: Container,
    socket: Duplex,
    preparation: string,
  ): Promise<Shell | undefined> {
    using scope = openingScope(container, undefined);
    const endMark = newMark();
    const shell = new Shell(socket, undefined, container, endMark);
    if (!shell.isOpen) return undefined;
    socket.write(`${endMark}\n`);
    try {
      await abortable(shell.#greet(preparation), scope.signal);
      return shell;
    } catch {
      shell.close();
      return undefined;
    }
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  /**
   * The shell exits once no background process holds its last command's pipes. Until then the
   * engine throws away what they print, so they neither block nor die of SIGPIPE.
   */
  close(): void {
    this.#socket.destroy();
  }

  run(launch: Launch, defaults: Defaults, onOutput: OutputListener): Run {
    const mark = newMark();
    const exited = deferred<number | undefined>();
    const freed = deferred<boolean>();
    const listening = { stdout: true, stderr: true };
    let saidIdle = false;
    this.#isFree = false;
    const readerOf = (stream: "stdout" | "stderr"): MarkReader =>
      new MarkReader(mark, {
        onBytes: (bytes) => listening[stream] && onOutput(stream, bytes),
        onNote: ([kind, value]) => {
          if (kind === "start") run.pid ??= parsePid(value);
          if (kind === "exit") listening[stream] = false;
          if (kind === "idle") saidIdle = true;
          // The two streams travel apart, so "idle" may overtake the exit on stderr.
          if (saidIdle && listening.stdout) this.#onClose();
          if (listening.stdout || listening.stderr) return;
          if (kind === "exit")
            exited.resolve(/^\d{1,3}$/.test(value ?? "") ? Number(value) : undefined);
          this.#isFree = saidIdle;
          if (saidIdle) freed.resolve(true);
        },
      });
    const readers = { stdout: readerOf("stdout"), stderr: readerOf("stderr") };
    const run: Run = {
      pid: undefined,
      exited: exited.promise,
      freed: freed.promise,
      stopListening: () => {
        for (const stream of ["stdout", "stderr"] as const) {
          if (listening[stream]) readers[stream].flush();
          listening[stream] = false;
        }
      },
    };
    this.#onBytes = (stream, bytes) => readers[stream].push(bytes);
    this.#onClose = () => {
      exited.resolve(undefined);
      freed.resolve(false);
    };
    if (this.isOpen) this.#socket.write(runScript(launch, defaults, mark));
    else this.#onClose();
    return run;
  }

  #dismiss(): void {
    this.#socket.end(`kill -${DISMISSAL_SIGNAL} ${this.pid}\n`, () => this.close());
  }

  /** The engine reports a process that could not start on that process's own stream. */
  #greet(preparation = ":"): Promise<void> {
    const mark = newMark();
    const said = new ByteTail(500);
    return new Promise((resolve, reject) => {
      const fail = (): void =>
        reject(new Error(said.last().toString().trim() || "it exited at once"));
      const reader = new MarkReader(mark, {
        onBytes: (bytes) => said.push(bytes),
        onNote: ([word, status]) => {
          const pid = parsePid(word);
          if (pid === undefined) return fail();
          // Only now, or relay.sh's shell would read what is meant for the one that it starts.
          this.#socket.write(PRELUDE);
          this.pid = pid;
          this.isPrepared = status === "0";
          this.#isFree = true;
          resolve();
        },
      });
      this.#onBytes = (stream, bytes) =>
        stream === "stdout" ? reader.push(bytes) : said.push(bytes);
      this.#onClose = fail;
      const prepare = `{ ${preparation}; } </dev/null >/dev/null`;
      this.#socket.write(`${RELAY}${prepare}; printf '%s %s %s\\n' '${mark}' $$ $?; _sp_serve\n`);
    });
  }
}
