import type { Container } from "../sandbox/container.ts";
import { Gate } from "../util/gate.ts";
import { within } from "../util/waits.ts";
import { type Run, Shell } from "./shell.ts";

const MAX_RUNNING = 32;
const MAX_IDLE = 4;
/** A shell that is not free this long after its command's exit is held by a background process. */
const SETTLE_MS = 200;

/** The shells of one sandbox. */
export class ShellPool {
  readonly #container: Container;
  #idle: Shell[] = [];
  /** Shells whose command has exited, and that are about to say whether they are free. */
  readonly #settling = new Map<Shell, Promise<void>>();
  /** Fresh commands have a line of their own, so that the agent's cannot keep a verifier out. */
  readonly turns = { held: new Gate(MAX_RUNNING), fresh: new Gate(MAX_RUNNING) };

  constructor(container: Container) {
    this.#container = container;
  }

  open(user: string | undefined, signal: AbortSignal): Promise<Shell> {
    return Shell.open(this.#container, user, signal);
  }

  async takeIdle(user: string | undefined): Promise<Shell | undefined> {
    const idle = this.#take(user);
    if (idle) return idle;
    const [, settled] = [...this.#settling].findLast(([shell]) => shell.user === user) ?? [];
    await settled;
    return this.#take(user);
  }

  keep(shell: Shell): void {
    this.#idle.push(shell);
    if (this.#idle.length > MAX_IDLE) this.#idle.shift()?.close();
  }

  keepOnceFree(shell: Shell, run: Run): void {
    const settled = within(run.freed, SETTLE_MS).then((isFree) => {
      this.#settling.delete(shell);
      if (isFree) this.keep(shell);
      else shell.close();
    });
    this.#settling.set(shell, settled);
  }

  /** Whatever stopped or broke one shell may have reached the others. */
  closeIdle(): void {
    for (const shell of this.#idle.splice(0)) shell.close();
  }

  #take(user: string | undefined): Shell | undefined {
    this.#idle = this.#idle.filter((shell) => shell.isOpen);
    const index = this.#idle.findLastIndex((shell) => shell.user === user);
    return index === -1 ? undefined : this.#idle.splice(index, 1)[0];
  }
}
