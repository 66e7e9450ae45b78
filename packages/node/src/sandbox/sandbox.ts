import type { Readable } from "node:stream";
import {
  type ArchiveSource,
  type Command,
  type ExecRequest,
  type OutputListener,
  type Sandbox,
  type SandboxEnd,
  SlotpoolError,
  type Terminal,
  TerminalRequest,
} from "@slotpool/protocol";
import { type CommandContext, startCommand } from "../commands/command.ts";
import { parse } from "../util/parse.ts";
import { download, upload } from "./files.ts";
import { DockerTerminal } from "./terminal.ts";

const MAX_TERMINALS = 32;

export class DockerSandbox implements Sandbox {
  readonly id: string;
  readonly workdir: string;
  readonly ended: Promise<SandboxEnd>;
  readonly #context: CommandContext;
  #terminals = 0;

  constructor(id: string, context: CommandContext) {
    this.id = id;
    this.workdir = context.defaults.workdir;
    this.ended = context.container.ended;
    this.#context = context;
    // An ended sandbox stays findable for a while, and its shells still refer to their last output.
    void this.ended.then(() => context.shells.closeIdle());
  }

  exec(request: ExecRequest, onOutput?: OutputListener): Command {
    return startCommand(this.#context, request, onOutput);
  }

  async openTerminal(unchecked: TerminalRequest): Promise<Terminal> {
    const request = parse(TerminalRequest, unchecked, "terminal");
    const { container, defaults } = this.#context;
    container.signal.throwIfAborted();
    if (this.#terminals >= MAX_TERMINALS) {
      // Not `busy`, which would earn the agent a retry.
      throw new SlotpoolError(
        "sandbox_unusable",
        `The sandbox has ${MAX_TERMINALS} terminals running, which is the limit. Close one first.`,
      );
    }
    this.#terminals += 1;
    const opening = DockerTerminal.open(container, defaults, request);
    const uncount = (): void => {
      this.#terminals -= 1;
    };
    opening.then((terminal) => terminal.hungUp).then(uncount, uncount);
    return opening;
  }

  upload(folder: string, archive: ArchiveSource, signal?: AbortSignal): Promise<void> {
    return upload(this.#context.container, folder, archive, signal);
  }

  download(path: string, signal?: AbortSignal): Promise<Readable> {
    return download(this.#context.container, path, signal);
  }

  async stop(): Promise<void> {
    this.#context.container.end("stopped", "The sandbox was stopped by its holder.");
  }
}
