import { writeFile } from "node:fs/promises";
import { Readable } from "node:stream";
import {
  type BlobSource,
  Cause,
  type Digest,
  endedFromInside,
  hasCause,
  MAX_COMMAND_TIMEOUT_MS,
  outputText,
  type Sandbox,
  type SandboxEnd,
  SlotpoolError,
  type Task,
} from "@slotpool/protocol";
import { runCommand } from "./run-command.ts";
import { watchCommands } from "./watch-commands.ts";

const MAX_IMAGE_TESTS_BYTES = 128 * 1024 * 1024;
const QUOTED_CHARACTERS = 500;

/** A sandbox running one task: sets it up, and knows whose doing its end was. */
export class TaskSandbox {
  readonly sandbox: Sandbox;
  /** Aborts when the rollout does, when the sandbox ends, and when we lose one of its commands. */
  readonly signal: AbortSignal;
  /** What the task itself keeps in /tests, as a tar. Grading clears that folder. */
  #imageTests: Buffer[] | undefined;

  constructor(
    sandbox: Sandbox,
    readonly task: Task,
    private readonly blobs: BlobSource,
    private readonly rolloutSignal: AbortSignal,
  ) {
    const controller = new AbortController();
    const abort = (): void => controller.abort(rolloutSignal.reason);
    if (rolloutSignal.aborted) abort();
    rolloutSignal.addEventListener("abort", abort, { once: true });
    void sandbox.ended.then(({ message }) => {
      rolloutSignal.removeEventListener("abort", abort);
      controller.abort(new SlotpoolError("sandbox_ended", message));
    });
    this.signal = controller.signal;
    this.sandbox = watchCommands(sandbox, (error) => controller.abort(error));
  }

  /** Leaves the sandbox ready for an agent, with its shell shown to work. */
  async setUp(timeLimitMs: number, logFile: string): Promise<void> {
    const { files, script } = this.task.setup;
    try {
      if (files) await this.uploadBlob(this.sandbox.workdir, files);
      if (script) await this.#runSetupScript(script, timeLimitMs, logFile);
      await Promise.all([this.#checkShell(), this.#saveImageTests()]);
    } catch (error) {
      const { message } = hasCause(error, "sandbox_unusable")
        ? error
        : await this.endedFromInside(error);
      throw new SlotpoolError("setup_failed", `The sandbox failed before the agent: ${message}`);
    }
  }

  uploadBlob(folder: string, digest: Digest): Promise<void> {
    return this.sandbox.upload(folder, () => this.blobs.open(digest, this.signal), this.signal);
  }

  async restoreImageTests(): Promise<void> {
    const chunks = this.#imageTests;
    if (chunks) await this.sandbox.upload("/tests", async () => Readable.from(chunks), this.signal);
  }

  /**
   * Returns the sandbox's end, if that is what caused `error` and it came from inside. Otherwise
   * the failure is ours, and this throws it.
   */
  async endedFromInside(error: unknown): Promise<SandboxEnd> {
    this.rolloutSignal.throwIfAborted();
    const first: unknown = this.signal.aborted ? this.signal.reason : error;
    if (!hasCause(first, "sandbox_ended")) throw first;
    const end = await this.sandbox.ended;
    if (endedFromInside(end)) return end;
    throw new SlotpoolError(Cause.safeParse(end.cause).data ?? "sandbox_killed", end.message);
  }

  async #runSetupScript(script: string, timeLimitMs: number, logFile: string): Promise<void> {
    const timeoutMs = Math.min(timeLimitMs, MAX_COMMAND_TIMEOUT_MS);
    const { outcome, exitCode, stdout } = await runCommand(
      this.sandbox,
      { command: `set -e; ${script}`, mergeStderr: true, timeoutMs },
      this.signal,
    );
    const log = outputText(stdout);
    await writeFile(logFile, log);
    if (outcome === "timed_out") {
      throw new SlotpoolError(
        "stage_timeout",
        `The task's set-up ran past its limit of ${timeLimitMs / 1000} s.`,
      );
    }
    if (exitCode !== 0) {
      throw new SlotpoolError(
        "setup_failed",
        `The task's set-up failed (exit code ${exitCode}): ${log.trim().slice(-QUOTED_CHARACTERS)}`,
      );
    }
  }

  /** An image in which no command runs would otherwise look like an agent that wrecked it. */
  async #checkShell(): Promise<void> {
    const request = { command: ":", user: this.task.agentUser, mergeStderr: true };
    const { exitCode, stdout } = await runCommand(this.sandbox, request, this.signal);
    if (exitCode !== 0) {
      const evidence = outputText(stdout).trim().slice(-QUOTED_CHARACTERS);
      throw new SlotpoolError("sandbox_unusable", `its shell does not work. ${evidence}`);
    }
  }

  async #saveImageTests(): Promise<void> {
    if (this.task.verifier.kind === "expected-output") return;
    const chunks: Buffer[] = [];
    let totalBytes = 0;
    try {
      for await (const chunk of await this.sandbox.download("/tests", this.signal)) {
        chunks.push(chunk);
        totalBytes += chunk.length;
        if (totalBytes > MAX_IMAGE_TESTS_BYTES) {
          throw new SlotpoolError(
            "unsupported_task",
            `The image keeps over ${MAX_IMAGE_TESTS_BYTES / 1024 / 1024} MiB in /tests, which ` +
              "grading must restore. Move those files to another folder.",
          );
        }
      }
      this.#imageTests = chunks;
    } catch (error) {
      if (!hasCause(error, "not_found")) throw error;
    }
  }
}
