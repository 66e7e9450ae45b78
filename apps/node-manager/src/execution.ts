import { EventEmitter, once } from "node:events";
import {
  ByteLog,
  type Command,
  type CommandEnd,
  type CommandOutput,
  type ExecRequest,
  type Output,
  type Sandbox,
} from "@slotpool/protocol";
import type { Work } from "./ledger.ts";

const STREAMS = ["stdout", "stderr"] as const;
const MAX_LINE_BYTES = 48 * 1024;

/** The end of a command whose kill came first, so that it never ran. */
export const KILLED_UNSTARTED: CommandEnd = {
  outcome: "killed",
  exitCode: null,
  stdout: { headBytes: 0, droppedBytes: 0 },
  stderr: { headBytes: 0, droppedBytes: 0 },
  durationMs: 0,
};

/** One run of a command, which any number of callers can follow from any point. */
export class Execution implements Work {
  readonly over: Promise<unknown>;
  readonly #command: Command;
  readonly #requestBytes: number;
  /** Bounded by the request's `maxOutputBytes`. */
  readonly #logs = { stdout: new ByteLog(), stderr: new ByteLog() };
  readonly #news = new EventEmitter().setMaxListeners(0);
  #finished = false;

  constructor(sandbox: Sandbox, request: ExecRequest) {
    this.#command = sandbox.exec(request, (stream, bytes) => {
      this.#logs[stream].append(bytes);
      this.#news.emit("news");
    });
    this.over = this.#command.result.finally(() => {
      this.#finished = true;
      this.#news.emit("news");
    });
    this.#requestBytes = request.command.length;
  }

  /** The command's result holds a second copy of the output. */
  get bytes(): number {
    return this.#requestBytes + 2 * (this.#logs.stdout.length + this.#logs.stderr.length);
  }

  cancel(): Promise<void> {
    return this.#command.kill();
  }

  /** Sends the output from `offsets` on, as fast as `send` takes it, and returns the end. */
  async follow(
    offsets: Record<CommandOutput["stream"], number>,
    send: (output: CommandOutput) => Promise<void>,
    signal: AbortSignal,
  ): Promise<CommandEnd> {
    const sent = { ...offsets };
    for (;;) {
      const stream = STREAMS.find((name) => sent[name] < this.#logs[name].length);
      if (stream) {
        const bytes = this.#logs[stream].slice(sent[stream], sent[stream] + MAX_LINE_BYTES);
        sent[stream] += bytes.length;
        await send({ stream, base64: bytes.toString("base64") });
      } else if (this.#finished) {
        const { stdout, stderr, ...ending } = await this.#command.result;
        return { ...ending, stdout: gapIn(stdout), stderr: gapIn(stderr) };
      } else {
        await once(this.#news, "news", { signal });
      }
    }
  }
}

function gapIn({ head, droppedBytes }: Output): CommandEnd["stdout"] {
  return { headBytes: head.length, droppedBytes };
}
