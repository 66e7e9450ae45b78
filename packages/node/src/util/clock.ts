const TICK_MS = 250;
/** A longer gap between ticks means that this process was stopped, or the machine asleep. */
const STALL_MS = 1000;

let ticker: NodeJS.Timeout | undefined;
let lastSeenMs = 0;
let stalledMs = 0;

/**
 * A clock that stands still while this process does. Deadlines go by it: on waking, timers fire
 * before any socket is read, and would blame others for answers that came in time.
 */
export function awakeMs(): number {
  const nowMs = performance.now();
  if (ticker === undefined) ticker = setInterval(awakeMs, TICK_MS).unref();
  else if (nowMs - lastSeenMs > STALL_MS) stalledMs += nowMs - lastSeenMs;
  lastSeenMs = nowMs;
  return nowMs - stalledMs;
}
