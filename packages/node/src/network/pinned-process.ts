import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, openSync, readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { ignore } from "../util/waits.ts";

const RUN_TIMEOUT_MS = 60_000;

/**
 * A process, held by its open folder in /proc. A pid alone could come to mean one of the host's own
 * processes, and rules meant for a sandbox would then replace the host's firewall.
 */
export class PinnedProcess {
  #folder: number | undefined;

  /** Throws if there is no such process. */
  constructor(pid: number) {
    this.#folder = openSync(`/proc/${pid}`, "r");
  }

  get isAlive(): boolean {
    return this.#folder !== undefined && existsSync(this.path("ns/net"));
  }

  /** The path of an entry in its folder, to be used before `close`. */
  path(entry: string): string {
    return `/proc/self/fd/${this.#open()}/${entry}`;
  }

  read(entry: string): string {
    return readFileSync(this.path(entry), "utf8");
  }

  /** Starts one of this machine's programs in the process's network namespace. */
  spawnInNetwork(argv: string[], channel: "ipc" | "ignore" = "ignore"): ChildProcess {
    return spawn("nsenter", ["--net=/proc/self/fd/3/ns/net", "--", ...argv], {
      stdio: ["pipe", "ignore", "pipe", this.#open(), channel],
      env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` },
      // Out of reach of the terminal's Ctrl-C, which only asks this process to drain.
      detached: true,
    });
  }

  /** Throws the first line of the program's complaint if it fails. */
  async runInNetwork(argv: string[], input: string): Promise<void> {
    const child = this.spawnInNetwork(argv);
    const timer = setTimeout(() => child.kill("SIGKILL"), RUN_TIMEOUT_MS);
    child.stdin?.on("error", ignore).end(input);
    const [[code], complaint] = await Promise.all([
      once(child, "close"),
      child.stderr ? text(child.stderr) : "",
    ]).finally(() => clearTimeout(timer));
    if (code !== 0) throw new Error(complaint.trim().split("\n")[0] || `${argv[0]} did not finish`);
  }

  close(): void {
    if (this.#folder !== undefined) closeSync(this.#folder);
    this.#folder = undefined;
  }

  #open(): number {
    if (this.#folder === undefined) throw new Error("its process has been let go");
    return this.#folder;
  }
}
