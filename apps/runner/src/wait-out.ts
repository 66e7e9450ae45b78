import { setTimeout as sleep } from "node:timers/promises";
import { hasCause } from "@slotpool/protocol";

const RETRY_MS = 1000;
/** Attempts that wait for room may themselves be what fills the runner's disk. */
const OWN_DISK_PATIENCE_MS = 900_000;

/**
 * Repeats `work` while a disk is full or the scheduler is away. `signal` bounds the wait: it aborts
 * when the attempt's lease ends, at the latest at its maximum life.
 */
export async function waitOut<T>(work: () => Promise<T>, signal: AbortSignal): Promise<T> {
  const giveUpAtMs = performance.now() + OWN_DISK_PATIENCE_MS;
  for (;;) {
    try {
      return await work();
    } catch (error) {
      const isPassing = isDiskFull(error)
        ? performance.now() < giveUpAtMs
        : hasCause(error, "store_failed", "scheduler_unreachable");
      if (!isPassing) throw error;
    }
    await sleep(RETRY_MS, undefined, { signal }).catch(() => signal.throwIfAborted());
  }
}

function isDiskFull(error: unknown): boolean {
  return (
    error instanceof Error && "code" in error && ["ENOSPC", "EDQUOT"].includes(`${error.code}`)
  );
}
