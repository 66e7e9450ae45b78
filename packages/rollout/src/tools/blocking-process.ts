import {
  type Command,
  type ExecRequest,
  type ExecResult,
  MAX_COMMAND_TIMEOUT_MS,
  type Sandbox,
} from "@slotpool/protocol";
import { UnreadText, withNote } from "./plain-text.ts";
import type { Process, Reading } from "./process.ts";
import { waitAtMost } from "./waiting.ts";

const MAX_OUTPUT_BYTES = 1024 * 1024;
/** A sandbox streams this much, and hands over the rest when the command ends. */
const HEAD_BYTES = MAX_OUTPUT_BYTES / 2;
const OUT_OF_MEMORY = "\n[Killed at the sandbox's memory limit.]";

/** A command with no terminal and no input. */
export class BlockingProcess implements Process {
  private readonly unread = new UnreadText();
  private readonly ended: Promise<void>;
  /** Let go of at its end, since it holds its output. */
  private command: Command | undefined;
  private streamedBytes = 0;
  private state: Reading["state"] = "running";

  constructor(sandbox: Sandbox, launch: Pick<ExecRequest, "command" | "user">) {
    this.command = sandbox.exec(
      {
        ...launch,
        mergeStderr: true,
        maxOutputBytes: MAX_OUTPUT_BYTES,
        // The agent's clock decides when it ends; a server has to outlast grading.
        timeoutMs: MAX_COMMAND_TIMEOUT_MS,
      },
      (_stream, bytes) => this.hear(bytes),
    );
    this.ended = this.command.result.then((result) => this.finish(result));
    // A failure is thrown by the next read, which may never come.
    this.ended.catch(() => {
      this.state = "broken";
    });
  }

  async isRunning(): Promise<boolean> {
    return this.state === "running";
  }

  async read(waitMs: number, signal: AbortSignal): Promise<Reading> {
    await waitAtMost(this.ended, waitMs, signal);
    const { state } = this;
    const output = this.unread.take(state !== "running");
    return state === "running" && this.streamedBytes === HEAD_BYTES
      ? { state, output: withNote(output, "[Later output is held back until the command ends.]") }
      : { state, output };
  }

  /** What has come since the last reading, for a caller that cannot wait. */
  takeUnread(): string {
    return this.unread.take(true);
  }

  async kill(): Promise<void> {
    await this.command?.kill();
  }

  private hear(bytes: Buffer): void {
    const head = bytes.subarray(0, HEAD_BYTES - this.streamedBytes);
    this.streamedBytes += head.length;
    this.unread.push(head);
  }

  private finish({ outcome, outOfMemory, stdout }: ExecResult): void {
    const { head, droppedBytes, tail } = stdout;
    this.unread.push(head.subarray(this.streamedBytes));
    this.unread.skip(droppedBytes);
    this.unread.push(tail.subarray(Math.max(0, this.streamedBytes - head.length)));
    if (outOfMemory) this.unread.push(Buffer.from(OUT_OF_MEMORY));
    this.state = outcome === "broken" ? "broken" : "completed";
    // What a broken shell was running may live on, and so may still need killing.
    if (outcome !== "broken") this.command = undefined;
  }
}
