import { startControlPlane, startRedis } from "../lib/daemons.ts";
import { type Child, freePort, listening, startProgram } from "../lib/processes.ts";
import type { Context, Row } from "../lib/row.ts";
import { ratio, sum } from "../lib/statistics.ts";
import { watchCpu } from "./cpu.ts";
import { type Rates, WINDOW_MS } from "./rates.ts";

const NODES = 1000;
const FEW_NODES = 10;
const SLOTS_PER_NODE = 100;
const WAITERS = 10_000;
/** Of each turn of the small pool and the bare route. The large pool's one turn has twice as many. */
const WINDOWS = 3;

interface Turn extends Rates {
  /** How much CPU each process took for one unit of work. */
  costs: string;
}

/** Waits for the load's counts, and stops its servers. */
async function turnOf(load: Child, servers: Record<string, Child>): Promise<Turn> {
  const watches = Object.entries({ ...servers, load }).map(
    ([name, { pid }]) => [name, watchCpu(pid)] as const,
  );
  await load.finished();
  const { perSecond }: Rates = JSON.parse(load.log().trim().split("\n").at(-1) ?? "");
  const sinceMs = performance.now() - perSecond.length * WINDOW_MS;
  const costs = watches.map(([name, stop]) => {
    const samples = stop().filter(({ atMs }) => atMs >= sinceMs);
    const usedMs = (samples.at(-1)?.usedMs ?? 0) - (samples[0]?.usedMs ?? 0);
    return `${name} ${Math.round((usedMs * 1e6) / (sum(perSecond) * WINDOW_MS))} µs`;
  });
  for (const server of Object.values(servers)) await server.stop();
  return { perSecond, costs: costs.join(", ") };
}

async function bareTurn(context: Context, windows: number): Promise<Turn> {
  context.say("the bare route");
  const [redis, port] = [await startRedis(context), await freePort()];
  const server = startProgram(context, `bare-${port}`, "pool/bare-server", [`${port}`, redis.url]);
  await listening(server, port);
  const args = [`http://127.0.0.1:${port}`, `${windows}`];
  const load = startProgram(context, `load-${port}`, "pool/bare-load", args);
  return turnOf(load, { server, Redis: redis });
}

async function poolTurn(
  context: Context,
  { nodes, waiters, windows }: { nodes: number; waiters: number; windows: number },
): Promise<Turn> {
  context.say(`${nodes} nodes, ${waiters} waiters`);
  const { redis, scheduler } = await startControlPlane(context);
  const args = [scheduler.url, ...[nodes, SLOTS_PER_NODE, waiters, windows].map(String)];
  const load = startProgram(context, `load-${scheduler.name}`, "pool/lease-load", args);
  return turnOf(load, { scheduler, Redis: redis });
}

export const leasesRow: Row = {
  id: "leases",
  title: "Leases granted and released a second: 1,000 nodes, 100,000 slots, 10,000 waiters",
  async run(context) {
    const windows = context.scaled(WINDOWS);
    const few = { nodes: FEW_NODES, waiters: 0, windows };
    const many = { nodes: context.scaled(NODES, FEW_NODES), waiters: context.scaled(WAITERS) };

    // A large pool is busy even at rest, so none can stand by for another's turn.
    const [bareBefore, smallBefore] = [
      await bareTurn(context, windows),
      await poolTurn(context, few),
    ];
    const large = await poolTurn(context, { ...many, windows: 2 * windows });
    const [smallAfter, bareAfter] = [
      await poolTurn(context, few),
      await bareTurn(context, windows),
    ];

    const small = [...smallBefore.perSecond, ...smallAfter.perSecond];
    const bare = [...bareBefore.perSecond, ...bareAfter.perSecond];
    const unit = "a second";
    return {
      series: [
        { name: `${many.nodes} nodes, ${many.waiters} waiters`, unit, samples: large.perSecond },
        { name: `${FEW_NODES} nodes, no waiters`, unit, samples: small },
        { name: "Bare Fastify route, one Lua call", unit, samples: bare },
      ],
      figures: [
        {
          name: `the rate with ${FEW_NODES} nodes`,
          value: ratio(large.perSecond, small),
          unit: "times",
          target: { atLeast: 0.5 },
        },
        {
          name: "the rate of the bare route",
          value: ratio(large.perSecond, bare),
          unit: "times",
          target: { atLeast: 0.25 },
        },
      ],
      notes: [
        "A lease is two requests, and the bare route's unit is one. In the large pool every slot " +
          "is held by a lease of its own, by clients of 1,000 leases each.",
        `CPU for a lease in the large pool: ${large.costs}. In the small one: ${smallAfter.costs}. ` +
          `For a call of the bare route: ${bareAfter.costs}.`,
      ],
    };
  },
};
