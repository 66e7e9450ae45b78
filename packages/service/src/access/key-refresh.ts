import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "@slotpool/protocol";
import { repeat } from "../repeat.ts";
import type { Server } from "../server.ts";
import { throttled } from "./throttle.ts";

const DEFAULT_REFRESH_MS = 5000;
/** Bounds the work that unknown keys can cause. */
const MIN_GAP_MS = 100;
/** The longest that a request with an unknown key waits for news of it. */
const UNKNOWN_KEY_WAIT_MS = 3000;

export interface KeyRefresh {
  /** How often a daemon asks which keys there are. A revocation takes this long to reach it. */
  keyRefreshMs?: number;
}

/**
 * Runs `load` regularly, and at once when the server is shown a key that it does not know. Returns
 * the way to run it now. While it fails, the keys stay as they were.
 */
export function keepKeysFresh(
  app: Server,
  load: (isUrgent: boolean) => Promise<void>,
  { keyRefreshMs = DEFAULT_REFRESH_MS }: KeyRefresh,
): () => Promise<void> {
  let isFailing = false;
  let isUrgent = false;
  const reload = throttled(async () => {
    if (app.closed.aborted) return;
    try {
      const loading = load(isUrgent);
      isUrgent = false;
      await loading;
      isFailing = false;
    } catch (error) {
      if (isFailing || app.closed.aborted) return;
      isFailing = true;
      app.log.warn({ reason: messageOf(error) }, "cannot refresh the keys; those known still work");
    }
  }, MIN_GAP_MS);
  app.keys.refresh = () => {
    isUrgent = true;
    return Promise.race([reload(), sleep(UNKNOWN_KEY_WAIT_MS, undefined, { ref: false })]);
  };
  app.addHook("onListen", async () => repeat(reload, keyRefreshMs, app.closed));
  return reload;
}
