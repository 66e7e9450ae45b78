import type { Daemon, Logger } from "@slotpool/service";
import { INTERRUPTED_EXIT_CODE, onSignals } from "../terminal/interrupt.ts";

/** Registers a started daemon, to be closed before those registered earlier. */
export type Keep = <T extends Daemon>(daemon: T) => T;

export interface Draining {
  timeoutMs: number;
  logger: Logger;
}

/**
 * Runs the daemons that `start` keeps until a signal comes, or `fail` is called. If one fails to
 * start, those before it are closed.
 *
 * Each signal moves on by a step: drain, close, exit at once. Only SIGTERM, and only with
 * `draining`, begins at the first step.
 */
export async function serve(
  start: (keep: Keep, fail: (error: Error) => void) => Promise<void>,
  draining?: Draining,
): Promise<void> {
  const daemons: Daemon[] = [];
  const closing = new AbortController();
  let stop: (error?: Error) => void = () => {};
  const stopped = new Promise<Error | undefined>((resolve) => {
    stop = resolve;
  });
  let signals = 0;
  onSignals(["SIGINT", "SIGTERM", "SIGHUP"], (name) => {
    const isFirst = ++signals === 1;
    if (closing.signal.aborted && !isFirst) process.exit(INTERRUPTED_EXIT_CODE);
    if (!(isFirst && name === "SIGTERM" && draining)) closing.abort();
    stop();
  });

  try {
    await start((daemon) => {
      daemons.push(daemon);
      return daemon;
    }, stop);
    const error = await stopped;
    if (error) throw error;
    if (draining && !closing.signal.aborted) await drainAll(daemons, draining, closing);
  } finally {
    closing.abort();
    await closeAll(daemons);
  }
}

async function drainAll(
  daemons: readonly Daemon[],
  { timeoutMs, logger }: Draining,
  closing: AbortController,
): Promise<void> {
  logger.info({ timeoutMs }, "draining; another signal stops without waiting");
  const timer = setTimeout(() => closing.abort(), timeoutMs);
  try {
    await Promise.all(daemons.map((daemon) => daemon.drain?.(closing.signal)));
  } catch (error) {
    if (!closing.signal.aborted) throw error;
  } finally {
    clearTimeout(timer);
  }
  if (closing.signal.aborted) logger.warn("the drain was cut short; stopping");
  else logger.info("drained; stopping");
}

/** Closes the last first, and every one even if some fail. */
async function closeAll(daemons: Daemon[]): Promise<void> {
  try {
    await daemons.pop()?.close();
  } finally {
    if (daemons.length > 0) await closeAll(daemons);
  }
}
