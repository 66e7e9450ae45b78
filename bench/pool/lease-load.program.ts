// A pool's nodes and clients. Arguments: the scheduler's URL, nodes, slots of each, waiters, windows.
//
// Each grant is followed by the release of the oldest lease. With waiters, the pool is filled first,
// so every grant goes to one who has waited through the whole line.
import type { LineStatus } from "@slotpool/protocol";
import { repeat, until } from "../lib/measure.ts";
import { Connection } from "./connection.ts";
import { Holders } from "./holders.ts";
import { CALLERS, printRates } from "./rates.ts";
import { joinPool, SimulatedNode } from "./simulated-node.ts";

const [url = "", ...counts] = process.argv.slice(2);
const [nodeCount = 0, slots = 0, waiters = 0, windows = 0] = counts.map(Number);

const nodes = Array.from(
  { length: nodeCount },
  // Nothing calls these addresses.
  (_, at) => new SimulatedNode(`n${at}`, `${url}/n${at}`, slots, url),
);
await joinPool(nodes);
const holders = new Holders(url, nodes, waiters > 0 ? nodeCount * slots : CALLERS);

async function keepLeasing(): Promise<never> {
  const scheduler = new Connection(url);
  for (;;) {
    await holders.acquire(scheduler);
    await holders.releaseOldest(scheduler);
  }
}

if (waiters > 0) {
  const idle = Array.from({ length: CALLERS }, () => new Connection(url));
  const borrow = async (call: (scheduler: Connection) => Promise<unknown>): Promise<void> => {
    const scheduler = idle.pop() as Connection;
    await call(scheduler);
    idle.push(scheduler);
  };
  await repeat(nodeCount * slots, CALLERS, () => borrow((it) => holders.acquire(it)));

  // Some at a time, since a listener's backlog is short. `CALLERS` of them will be on their way.
  const observer = new Connection(url);
  for (let joined = 0; joined < waiters + CALLERS; ) {
    const wave = Math.min(2 * CALLERS, waiters + CALLERS - joined);
    for (let at = 0; at < wave; at++, joined++) void keepLeasing();
    const haveJoined = async (): Promise<boolean> =>
      (await observer.call<LineStatus>("GET", "/v1/line")).waiting === joined;
    await until("the waiters to join the line", haveJoined);
  }
  await repeat(CALLERS, CALLERS, () => borrow((it) => holders.releaseOldest(it)));
} else {
  for (let caller = 0; caller < CALLERS; caller++) void keepLeasing();
}
await printRates(windows, () => holders.released);
