// Every fault that the suite can make.
import { setTimeout as sleep } from "node:timers/promises";
import type { Cluster, Host, Part, Runner } from "./cluster/cluster.ts";
import type { RedisServer } from "./cluster/redis.ts";
import type { Scope } from "./history.ts";

/** Of each pair of parts, the one that a fault is for. */
export interface Targets {
  cluster: Cluster;
  scheduler: Part;
  runner: Runner;
  host: Host;
  master: RedisServer;
  replica: RedisServer;
}

type Heal = () => unknown;

export interface Fault {
  name: string;
  scope: Scope;
  /** One that does its whole harm at once, or ends by itself, is not held for a time. */
  isHeld: boolean;
  inject(targets: Targets): Heal | Promise<Heal>;
}

/** How far behind the replica is when it takes over. */
const STALE_MS = 3000;

const nothing: Heal = () => {};

async function together(heals: (Heal | Promise<Heal>)[]): Promise<Heal> {
  const all = await Promise.all(heals);
  return () => Promise.all(all.map((heal) => heal()));
}

function held(name: string, scope: Scope, inject: Fault["inject"]): Fault {
  return { name, scope, isHeld: true, inject };
}

function passing(name: string, scope: Scope, inject: Fault["inject"]): Fault {
  return { name, scope, isHeld: false, inject };
}

function killPauseAndCut(scope: Scope, partsOf: (targets: Targets) => Part[]): Fault[] {
  const each = (verb: string, harm: (part: Part) => Heal | Promise<Heal>): Fault =>
    held(`${verb}-${scope}`, scope, (targets) => together(partsOf(targets).map(harm)));
  return [
    each("kill", ({ service }) => service.stop("SIGKILL")),
    each("pause", ({ service }) => service.pause()),
    each("cut", ({ machine }) => machine.cut()),
  ];
}

/** The part still reaches the others, so it goes on working under leases that are running out. */
function cutFromSchedulers(part: Part, { schedulers }: Cluster): Promise<Heal> {
  return part.machine.cut(schedulers.map(({ machine }) => machine));
}

export const FAULTS: Fault[] = [
  ...killPauseAndCut("scheduler", ({ scheduler }) => [scheduler]),
  ...killPauseAndCut("schedulers", ({ cluster }) => cluster.schedulers),
  ...killPauseAndCut("redis", ({ master }) => [master]),
  ...killPauseAndCut("runner", ({ runner }) => [runner]),
  ...killPauseAndCut("node", ({ host }) => [host]),
  held("strand-runner", "runner", ({ runner, cluster }) => cutFromSchedulers(runner, cluster)),
  held("strand-node", "node", ({ host, cluster }) => cutFromSchedulers(host, cluster)),

  passing("restart-engine", "engine", ({ host }) => host.engine.service.stop("SIGTERM")),
  held("kill-engine", "engine", ({ host }) => host.engine.service.stop("SIGKILL")),
  held("pause-engine", "engine", ({ host }) => host.engine.service.pause()),

  held("fill-store", "store", ({ cluster }) => cluster.store.fill()),
  held("fill-node-disk", "node-disk", ({ host }) => host.disk.fill()),
  held("fill-engine-disk", "engine", ({ host }) => host.engine.disk.fill()),

  passing("switch-redis", "redis", async ({ cluster, master }) => {
    await cluster.redis.switchOver();
    await cluster.redis.replaced(master);
    return nothing;
  }),
  passing("fail-over-redis", "redis", async ({ cluster, master, replica }) => {
    const reconnect = await replica.machine.cut([master.machine]);
    await sleep(STALE_MS);
    const restart = await master.service.stop("SIGKILL");
    await cluster.redis.replaced(master);
    return together([reconnect, restart]);
  }),
  passing("flush-redis", "redis", async ({ master }) => {
    await master.call("FLUSHALL");
    return nothing;
  }),
  held("wipe-redis", "redis", async ({ cluster: { redis } }) => {
    const restart = await together(redis.servers.map(({ service }) => service.stop("SIGKILL")));
    for (const server of redis.servers) server.eraseFiles();
    return restart;
  }),

  passing("rolling-restart", "rolling", async ({ cluster }) => {
    for (const { service } of [...cluster.schedulers, ...cluster.hosts, ...cluster.runners]) {
      await service.stop("SIGTERM");
      service.start();
      await service.ready();
    }
    return nothing;
  }),
];
