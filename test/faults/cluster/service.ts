import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { join } from "node:path";
import type { History } from "../history.ts";
import { until } from "../util.ts";

const RESTART_DELAY_MS = 1000;

export interface Site {
  /** Unique to this run of the suite. */
  name: string;
  logFolder: string;
  history: History;
}

export interface ServiceOptions {
  name: string;
  command: [string, ...string[]];
  env?: Record<string, string>;
  beforeStart?: () => void;
  isReady: () => Promise<unknown>;
}

/** A daemon that is started again when it exits unasked, as a service manager would. */
export class Service {
  readonly name: string;
  readonly logFile: string;
  #child: ChildProcess | undefined;
  #isWanted = false;
  #wasReady = false;
  #starts = 0;

  constructor(
    private readonly site: Site,
    private readonly options: ServiceOptions,
  ) {
    this.name = options.name;
    this.logFile = join(site.logFolder, `${this.name}.log`);
  }

  start(): void {
    if (this.#child) return;
    const { command, env, beforeStart } = this.options;
    const [program, ...args] = command;
    beforeStart?.();
    const log = openSync(this.logFile, "a");
    this.#child = spawn(program, args, {
      env: { PATH: process.env.PATH, ...env },
      stdio: ["ignore", log, log],
    }).on("exit", (code, signal) => this.#onExit(String(code ?? signal)));
    closeSync(log);
    this.#starts++;
    [this.#isWanted, this.#wasReady] = [true, false];
  }

  async ready(): Promise<void> {
    await until(`${this.name} to be ready`, () => this.#child && this.options.isReady());
    this.#wasReady = true;
  }

  /** Returns what starts it again. */
  async stop(signal: "SIGKILL" | "SIGTERM" | "SIGINT"): Promise<() => void> {
    this.#isWanted = false;
    this.#child?.kill(signal);
    await until(`${this.name} to exit on ${signal}`, () => !this.#child);
    return () => this.start();
  }

  /** Returns what lets it go on. */
  pause(): () => void {
    this.#child?.kill("SIGSTOP");
    return () => this.#child?.kill("SIGCONT");
  }

  #onExit(status: string): void {
    this.#child = undefined;
    if (!this.#isWanted) return;
    if (this.#starts === 1 && !this.#wasReady) {
      throw new Error(`${this.name} did not start (${status}). See ${this.name}.log.`);
    }
    // Later, a daemon may refuse to start while what it needs is away.
    if (this.#wasReady) this.site.history.record({ type: "crash", part: this.name, status });
    setTimeout(() => this.#isWanted && this.start(), RESTART_DELAY_MS);
  }
}
