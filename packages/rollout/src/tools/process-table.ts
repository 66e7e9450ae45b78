import type { Terminal } from "@slotpool/protocol";
import type { Process } from "./process.ts";
import { TerminalProcess } from "./terminal-process.ts";
import { ToolError } from "./tool-error.ts";

/** A sandbox runs 32 commands at once and queues the rest; file writes need a turn too. */
const MAX_PROCESSES = 30;
/** A node keeps 256 terminals of one sandbox. */
const MAX_FORGOTTEN_TERMINALS = 128;

/** The commands that the model can name, oldest first. */
export class ProcessTable {
  private readonly processes = new Map<string, Process>();
  /** Closed as late as can be, since closing would kill a server that `nohup` left behind. */
  private readonly forgottenTerminals: Terminal[] = [];

  has(id: string): boolean {
    return this.processes.has(id);
  }

  get(id: string): Process {
    const process = this.processes.get(id);
    if (process !== undefined) return process;
    const known = [...this.processes.keys()].map((each) => `"${each}"`).join(", ") || "none";
    throw new ToolError(`No command has the id "${id}". Known ids: ${known}.`);
  }

  remove(id: string): void {
    this.processes.delete(id);
  }

  /**
   * Returns the id given. Models use one id for everything, so a live command, which may be a
   * server, keeps its id and the newcomer gets a numbered one.
   */
  async add(id: string, process: Process, signal: AbortSignal): Promise<string> {
    for (let number = 1; ; number++) {
      const name = number === 1 ? id : `${id}-${number}`;
      const holder = this.processes.get(name);
      if (holder && (await holder.isRunning(signal))) continue;
      // A call running at the same time may have taken the name meanwhile.
      if (this.processes.get(name) !== holder) continue;
      this.forget(name);
      this.processes.set(name, process);
      return name;
    }
  }

  /** Forgets the oldest finished command if the table is full. */
  async makeRoom(signal: AbortSignal): Promise<void> {
    while (this.forgottenTerminals.length > MAX_FORGOTTEN_TERMINALS) {
      await this.forgottenTerminals.shift()?.close();
    }
    for (const [id, process] of this.processes) {
      if (this.processes.size < MAX_PROCESSES) return;
      if (!(await process.isRunning(signal)) && this.processes.get(id) === process) this.forget(id);
    }
    if (this.processes.size >= MAX_PROCESSES) {
      throw new ToolError(`${MAX_PROCESSES} commands are running. Use shell_kill_process first.`);
    }
  }

  private forget(id: string): void {
    const process = this.processes.get(id);
    if (process instanceof TerminalProcess) this.forgottenTerminals.push(process.terminal);
    this.processes.delete(id);
  }
}
