// Redis logs every write, so a run's secrets stay in its files after it has deleted them.
import { setTimeout as sleep } from "node:timers/promises";
import { connectRedis } from "@slotpool/store";

const REWRITE_TIMEOUT_MS = 30_000;
const POLL_MS = 20;

/** Has Redis replace its log by what it holds now. */
export async function rewriteAppendOnlyFile(url: string): Promise<void> {
  const redis = await connectRedis(url, { commandTimeout: REWRITE_TIMEOUT_MS });
  const giveUpAtMs = performance.now() + REWRITE_TIMEOUT_MS;
  const onceIdle = async (): Promise<string> => {
    while (performance.now() < giveUpAtMs) {
      const info = await redis.info("persistence");
      if (!/^aof_rewrite_(in_progress|scheduled):1/m.test(info)) return info;
      await sleep(POLL_MS);
    }
    throw new Error(`it takes over ${REWRITE_TIMEOUT_MS / 1000} s`);
  };
  try {
    // One that is under way began before the last deletions.
    await onceIdle();
    await redis.bgrewriteaof();
    const info = await onceIdle();
    if (!/^aof_last_bgrewrite_status:ok/m.test(info)) throw new Error("is the disk full?");
  } finally {
    redis.disconnect();
  }
}
