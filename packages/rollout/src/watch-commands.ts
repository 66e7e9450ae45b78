import { hasCause, type Sandbox, type SlotpoolError } from "@slotpool/protocol";

interface Watcher {
  /** We lost a command. */
  onLost(error: SlotpoolError): void;
  onOutOfMemory(): void;
}

/**
 * The same sandbox, but `watcher` hears how each command ends. That includes one which nobody waits
 * for any more, such as a server that the verifier will look for.
 */
export function watchCommands(sandbox: Sandbox, watcher: Watcher): Sandbox {
  return {
    id: sandbox.id,
    workdir: sandbox.workdir,
    ended: sandbox.ended,
    awayMs: () => sandbox.awayMs(),
    openTerminal: (request) => sandbox.openTerminal(request),
    upload: (folder, archive, signal) => sandbox.upload(folder, archive, signal),
    download: (path, signal) => sandbox.download(path, signal),
    setNetwork: (policy) => sandbox.setNetwork(policy),
    snapshot: () => sandbox.snapshot(),
    stop: () => sandbox.stop(),
    exec(request, onOutput) {
      const command = sandbox.exec(request, onOutput);
      command.result.then(
        ({ outOfMemory }) => outOfMemory && watcher.onOutOfMemory(),
        (error: unknown) => {
          if (hasCause(error, "command_cut", "engine_failed")) watcher.onLost(error);
        },
      );
      return command;
    },
  };
}
