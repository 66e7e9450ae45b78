import type { Daemon } from "@slotpool/service";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
const FORCED_EXIT_CODE = 130;

/** Registers a started daemon, to be closed before those registered earlier. */
export type Keep = <T extends Daemon>(daemon: T) => T;

/**
 * Runs the daemons that `start` keeps until a signal comes, or `fail` is called. If one fails to
 * start, those before it are closed. A second signal exits at once.
 */
export async function serve(
  start: (keep: Keep, fail: (error: Error) => void) => Promise<void>,
): Promise<void> {
  const daemons: Daemon[] = [];
  let stop: (error?: Error) => void = () => {};
  const stopped = new Promise<Error | undefined>((resolve) => {
    stop = resolve;
  });
  let signals = 0;
  for (const signal of SIGNALS) {
    process.on(signal, () => (++signals > 1 ? process.exit(FORCED_EXIT_CODE) : stop()));
  }

  try {
    await start((daemon) => {
      daemons.push(daemon);
      return daemon;
    }, stop);
    const error = await stopped;
    if (error) throw error;
  } finally {
    await closeAll(daemons);
  }
}

/** Closes the last first, and every one even if some fail. */
async function closeAll(daemons: Daemon[]): Promise<void> {
  try {
    await daemons.pop()?.close();
  } finally {
    if (daemons.length > 0) await closeAll(daemons);
  }
}
