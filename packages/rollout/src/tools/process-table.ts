import type { Process } from "./process.ts";
import { ToolError } from "./tool-error.ts";

const MAX_PROCESSES = 64;

/** The commands that the model can name, oldest first. */
export class ProcessTable {
  private readonly processes = new Map<string, Process>();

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
      this.processes.delete(name);
      this.processes.set(name, process);
      return name;
    }
  }

  /** Forgets the oldest finished command if the table is full. */
  async makeRoom(signal: AbortSignal): Promise<void> {
    for (const [id, process] of this.processes) {
      if (this.processes.size < MAX_PROCESSES) return;
      if (!(await process.isRunning(signal))) this.processes.delete(id);
    }
    if (this.processes.size >= MAX_PROCESSES) {
      throw new ToolError(`${MAX_PROCESSES} commands are running. Use shell_kill_process first.`);
    }
  }
}
