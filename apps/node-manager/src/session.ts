import {
  type Sandbox,
  type SandboxEnd,
  SlotpoolError,
  type Snapshot,
  type Terminal,
  type TerminalRequest,
} from "@slotpool/protocol";
import type { Execution } from "./execution.ts";
import { Ledger, type Limit, type Work } from "./ledger.ts";
import type { Retention } from "./retention.ts";
import type { Upload } from "./upload.ts";

// Not `busy`, which would let an agent earn a retry.
const LIMIT: Limit = { unfinished: 1024, cause: "sandbox_unusable" };
/** A terminal holds its output until it is closed, even once its program has exited. */
const TERMINAL_LIMIT: Limit = { ...LIMIT, unfinished: 256 };
const MAX_DOWNLOAD_FAILURES = 64;

interface OpenedTerminal extends Work {
  readonly terminal: Promise<Terminal>;
}

/** What the node manager remembers of one sandbox's requests. */
export class Session {
  readonly commands: Ledger<Execution>;
  readonly terminals: Ledger<OpenedTerminal>;
  readonly writes: Ledger<Work>;
  readonly uploads: Ledger<Upload>;
  readonly #snapshots: Ledger<{ over: Promise<Snapshot> }>;
  /** Oldest first. */
  readonly #downloadFailures = new Map<string, Error>();
  readonly #watchers = new Set<() => void>();
  #end: SandboxEnd | undefined;

  constructor(
    readonly sandbox: Sandbox,
    retention: Retention,
    /** Whether it had requests before a restart, of which nothing is known. */
    private readonly isAdopted: boolean,
  ) {
    this.commands = new Ledger("command", retention, LIMIT, isAdopted);
    this.terminals = new Ledger("terminal", retention, TERMINAL_LIMIT, isAdopted);
    this.writes = new Ledger("write", retention, LIMIT);
    this.uploads = new Ledger("upload", retention, LIMIT);
    this.#snapshots = new Ledger("snapshot", retention, LIMIT);
    void sandbox.ended.then((end) => {
      this.#end = end;
      for (const wake of this.#watchers) wake();
      this.#watchers.clear();
    });
  }

  /** As `sandbox.ended`, but a caller who hangs up leaves nothing behind. */
  async ended(signal: AbortSignal): Promise<SandboxEnd> {
    if (this.#end) return this.#end;
    await new Promise<void>((resolve, reject) => {
      this.#watchers.add(resolve);
      signal.addEventListener("abort", () => {
        this.#watchers.delete(resolve);
        reject(signal.reason);
      });
    });
    return this.sandbox.ended;
  }

  snapshot(id: string): Promise<Snapshot> {
    return this.#snapshots.join(id, null, () => ({ over: this.sandbox.snapshot() })).over;
  }

  openTerminal(id: string, request: TerminalRequest, repeat: boolean): Promise<Terminal> {
    return this.terminals.join(id, request, () => open(this.sandbox, request), repeat).terminal;
  }

  async terminal(id: string): Promise<Terminal> {
    const opened = this.terminals.find(id);
    if (opened) return opened.terminal;
    this.#assertNotLost(id);
    throw new SlotpoolError("not_found", `Sandbox ${this.sandbox.id} has no open terminal ${id}.`);
  }

  async closeTerminal(id: string): Promise<void> {
    this.#assertNotLost(id);
    await this.terminals.cancel(id);
  }

  noteDownloadFailure(id: string, error: Error): void {
    this.#downloadFailures.set(id, error);
    for (const oldest of this.#downloadFailures.keys()) {
      if (this.#downloadFailures.size <= MAX_DOWNLOAD_FAILURES) break;
      this.#downloadFailures.delete(oldest);
    }
  }

  downloadFailure(id: string): Error | undefined {
    return this.#downloadFailures.get(id);
  }

  /** Not `not_found`, which an agent would take for a mistake of its own. */
  #assertNotLost(id: string): void {
    if (!this.isAdopted || this.terminals.knows(id)) return;
    throw new SlotpoolError(
      "command_cut",
      `The terminal ${id} was lost when its node manager restarted.`,
    );
  }
}

function open(sandbox: Sandbox, request: TerminalRequest): OpenedTerminal {
  const terminal = sandbox.openTerminal(request);
  let markOver = (): void => {};
  const over = new Promise<void>((resolve) => {
    markOver = resolve;
  });
  terminal.catch(markOver);
  return {
    terminal,
    over,
    // A closed terminal may still hold its buffer.
    bytes: 1024 * 1024,
    async cancel(): Promise<void> {
      await (await terminal.catch(() => undefined))?.close();
      markOver();
    },
  };
}
