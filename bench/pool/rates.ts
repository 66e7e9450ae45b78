// How the lease row's programs count, and hand their counts to the row.
import { setTimeout as sleep } from "node:timers/promises";

/** The calls that each contender has under way at once. */
export const CALLERS = 128;
/** As long as the period of nodes' reports and holders' renewals, so that each window has them all. */
export const WINDOW_MS = 2000;
const WARM_UP_WINDOWS = 2;

export interface Rates {
  perSecond: number[];
}

/** Prints how fast `count` rises in each window after a warm-up, and ends the process. */
export async function printRates(windows: number, count: () => number): Promise<never> {
  const perSecond: number[] = [];
  while (perSecond.length < WARM_UP_WINDOWS + windows) {
    const [startMs, before] = [performance.now(), count()];
    await sleep(WINDOW_MS);
    perSecond.push(((count() - before) * 1000) / (performance.now() - startMs));
  }
  const rates: Rates = { perSecond: perSecond.slice(WARM_UP_WINDOWS) };
  console.log(JSON.stringify(rates));
  process.exit(0);
}
