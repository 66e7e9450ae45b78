// One run of the suite: start the cluster, keep it busy, play the faults, and see what is left.
import { setTimeout as sleep } from "node:timers/promises";
import type { Facts } from "./checker/facts.ts";
import { Cluster } from "./cluster/cluster.ts";
import type { Site } from "./cluster/service.ts";
import { playRound } from "./inject.ts";
import { describeRound, type Round } from "./plan.ts";
import { Random, until } from "./util.ts";
import { Holder, LATE_ARRIVALS } from "./workload/holders.ts";
import { Runs } from "./workload/runs.ts";

/** For a vanished holder's lease to expire and its sandbox to be removed, several times over. */
const SETTLE_MS = 90_000;

export interface SuiteOptions {
  site: Site;
  facts: Facts;
  /** The built command. */
  cli: string;
  seed: number;
  rounds: Round[];
  minRollouts: number;
  say(text: string): void;
}

export async function runSuite(options: SuiteOptions): Promise<void> {
  const { site, facts, seed, rounds, minRollouts, say } = options;
  const { history } = site;
  const cluster = await Cluster.start(site, options.cli);
  await cluster.ready();
  say("The cluster is up.");

  const runs = new Runs(cluster, history);
  const enough = new AbortController();
  const holder = (name: string): Holder => {
    const random = new Random(`${name} ${seed}`);
    return new Holder({ cluster, history, facts, random, signal: enough.signal });
  };
  let roundsPlayed = 0;
  const playRounds = async (): Promise<void> => {
    for (const round of rounds) {
      say(`Round ${roundsPlayed + 1} of ${rounds.length}: ${describeRound(round)}`);
      await playRound(round, { cluster, history, facts });
      roundsPlayed++;
    }
  };
  const lateArrivals = (): number =>
    facts.all("touch").filter(({ by }) => by === "preparation").length;
  const isEnough = (rollouts: number): boolean => {
    // However short the run, the fences have been tried.
    const isDone = roundsPlayed === rounds.length && rollouts >= minRollouts;
    if (isDone && lateArrivals() >= LATE_ARRIVALS) enough.abort();
    return enough.signal.aborted;
  };
  await Promise.all([
    runs.keepBusy(isEnough),
    holder("good").behave(),
    holder("bad").misbehave(),
    playRounds(),
  ]);

  say("The work is done. Waiting for the pool to empty.");
  await runs.recordKept();
  const isEmpty = async (): Promise<boolean> =>
    (await leftOn(cluster)).every(({ things }) => things.length === 0);
  // What is still there by then is for the checker to name.
  await until("the pool to empty", () => sleep(1000).then(isEmpty), SETTLE_MS).catch(() => {});
  for (const left of await leftOn(cluster)) history.record({ type: "left", ...left });
  const stops = cluster.hosts.map(async ({ machine, service, engine }) => {
    await service.stop("SIGINT");
    history.record({ type: "left", where: machine.name, things: await engine.contents() });
  });
  await Promise.all(stops);
}

/** A node keeps idle network namespaces for minutes. They are looked for once it has stopped. */
const isNoHolder = (thing: string): boolean => !thing.startsWith("container slotpool-net-");

async function leftOn(cluster: Cluster): Promise<{ where: string; things: string[] }[]> {
  const { nodes, runners, waiting } = await cluster.client(0).status();
  const counts = {
    "held slots": nodes.reduce((sum, node) => sum + node.capacity.slots - node.freeSlots, 0),
    "claimed attempts": runners.reduce((sum, { busy }) => sum + busy, 0),
    waiters: waiting,
  };
  const things = Object.entries(counts).flatMap(([what, n]) => (n === 0 ? [] : `${n} ${what}`));
  const left = [{ where: "the scheduler", things }];
  for (const { machine, engine } of cluster.hosts) {
    left.push({ where: machine.name, things: (await engine.contents()).filter(isNoHolder) });
  }
  return left;
}
