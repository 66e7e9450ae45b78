import { writeFile } from "node:fs/promises";
import { Readable } from "node:stream";
import { isDeepStrictEqual } from "node:util";
import {
  type BlobSource,
  Cause,
  type Digest,
  endedFromInside,
  hasCause,
  type Limit,
  MAX_COMMAND_TIMEOUT_MS,
  type NetworkPolicy,
  outputText,
  type Sandbox,
  type SandboxEnd,
  SlotpoolError,
  SYSTEM_PATH,
  shellQuote,
  type Task,
} from "@slotpool/protocol";
import { layingOver, type Placement, replacing } from "./placing.ts";
import { runCommand } from "./run-command.ts";
import { watchCommands } from "./watch-commands.ts";

const MAX_IMAGE_TESTS_BYTES = 128 * 1024 * 1024;
const QUOTED_CHARACTERS = 500;
const EMPTYING_TIMEOUT_MS = 120_000;
const HAS_TESTS = "has /tests";

const LIMIT_OF_END: Partial<Record<SandboxEnd["cause"], Limit>> = {
  out_of_memory: "memory",
  out_of_disk: "disk",
  out_of_processes: "processes",
};

export const TESTS_FOLDER = "/tests";

/** A folder that is a volume can be emptied, but not removed. */
const EMPTY_FOLDERS = `for folder; do
  rm -rf "$folder" || { left=$(ls -A "$folder") && [ -z "$left" ]; } || exit
done`;

export function networkOf(task: Task, stage: "agent" | "verifier"): NetworkPolicy {
  return task.stageNetworks?.[stage] ?? task.sandbox.network ?? "public";
}

/** A sandbox running one task: sets it up, and knows whose doing its end was. */
export class TaskSandbox {
  readonly sandbox: Sandbox;
  /** Aborts when the rollout does, when the sandbox ends, and when we lose one of its commands. */
  readonly signal: AbortSignal;
  /** What the task itself keeps in /tests, as a tar. Grading clears that folder. */
  #imageTests: Buffer[] | undefined;
  #network: NetworkPolicy;

  constructor(
    sandbox: Sandbox,
    readonly task: Task,
    private readonly blobs: BlobSource,
    private readonly rolloutSignal: AbortSignal,
    onLimit: (limit: Limit) => void,
  ) {
    const controller = new AbortController();
    const abort = (): void => controller.abort(rolloutSignal.reason);
    if (rolloutSignal.aborted) abort();
    rolloutSignal.addEventListener("abort", abort, { once: true });
    void sandbox.ended.then(({ cause, message }) => {
      const limit = LIMIT_OF_END[cause];
      if (limit) onLimit(limit);
      rolloutSignal.removeEventListener("abort", abort);
      controller.abort(new SlotpoolError("sandbox_ended", message));
    });
    this.signal = controller.signal;
    this.#network = task.sandbox.network ?? "public";
    this.sandbox = watchCommands(sandbox, {
      onLost: (error) => controller.abort(error),
      onOutOfMemory: () => onLimit("memory"),
    });
  }

  /** Leaves the sandbox ready for an agent, with its shell shown to work. */
  async setUp(timeLimitMs: number, logFile: string): Promise<void> {
    const { files, script } = this.task.setup;
    try {
      if (files) await this.sandbox.upload(this.sandbox.workdir, this.opener(files), this.signal);
      if (script) await this.#runSetupScript(script, timeLimitMs, logFile);
      const { hasTests } = await this.#checkShell();
      if (hasTests && this.#restoresImageTests()) await this.#saveImageTests();
    } catch (error) {
      const { message } = hasCause(error, "sandbox_unusable")
        ? error
        : await this.endedFromInside(error);
      throw new SlotpoolError("setup_failed", `The sandbox failed before the agent: ${message}`);
    }
  }

  opener(digest: Digest): () => Promise<Readable> {
    return () => this.blobs.open(digest, this.signal);
  }

  /** Gives the sandbox the network that the task names for this stage. */
  async enter(stage: "agent" | "verifier"): Promise<void> {
    const policy = networkOf(this.task, stage);
    if (isDeepStrictEqual(policy, this.#network)) return;
    await this.sandbox.setNetwork(policy);
    this.#network = policy;
  }

  /** Tars of what /tests held before the agent. */
  imageTests(): Placement["contents"] {
    const chunks = this.#imageTests;
    return chunks ? [async () => Readable.from(chunks)] : [];
  }

  /** For a sandbox that was started from a snapshot of `original`. */
  inheritImageTests(original: TaskSandbox): void {
    this.#imageTests = original.#imageTests;
  }

  /** Throws `sandbox_unusable` rather than leave anything of the folders' old contents. */
  async replace(placements: readonly Placement[]): Promise<void> {
    const { sandbox, signal } = this;
    try {
      await sandbox.upload("/", async () => replacing(placements), signal);
    } catch (error) {
      if (!hasCause(error, "sandbox_unusable")) throw error;
      await this.#empty(placements.map(({ folder }) => folder));
      await sandbox.upload("/", async () => layingOver(placements), signal);
    }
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

  async #empty(folders: string[]): Promise<void> {
    const { exitCode, outcome, stdout } = await runCommand(
      this.sandbox,
      {
        command: `set -- ${folders.map(shellQuote).join(" ")}\n${EMPTY_FOLDERS}`,
        user: "0",
        env: { PATH: SYSTEM_PATH },
        cwd: "/",
        fresh: true,
        mergeStderr: true,
        maxOutputBytes: 400,
        timeoutMs: EMPTYING_TIMEOUT_MS,
      },
      this.signal,
    );
    if (exitCode === 0) return;
    const evidence = outputText(stdout).trim() || outcome;
    throw new SlotpoolError(
      "sandbox_unusable",
      `clearing ${folders.join(", ")} failed: ${evidence}`,
    );
  }

  /**
   * An image in which no command runs would otherwise look like an agent that wrecked it. The same
   * command looks for /tests, which is far quicker than asking the engine.
   */
  async #checkShell(): Promise<{ hasTests: boolean }> {
    const command = `[ ! -e ${TESTS_FOLDER} ] || echo '${HAS_TESTS}'`;
    const request = { command, user: this.task.agentUser, mergeStderr: true };
    const { exitCode, stdout } = await runCommand(this.sandbox, request, this.signal);
    if (exitCode !== 0) {
      const evidence = outputText(stdout).trim().slice(-QUOTED_CHARACTERS);
      throw new SlotpoolError("sandbox_unusable", `its shell does not work. ${evidence}`);
    }
    return { hasTests: outputText(stdout).includes(HAS_TESTS) };
  }

  #restoresImageTests(): boolean {
    const { verifier, separateVerifier } = this.task;
    return verifier.kind !== "expected-output" && !separateVerifier?.holdsTests;
  }

  async #saveImageTests(): Promise<void> {
    const chunks: Buffer[] = [];
    let totalBytes = 0;
    try {
      for await (const chunk of await this.sandbox.download(TESTS_FOLDER, this.signal)) {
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
