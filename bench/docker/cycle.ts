import { interleave, repeat, timedMs } from "../lib/measure.ts";
import type { Figure, Row, Series } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { composeBoxes } from "../peers/compose.ts";
import { BASE_IMAGE, type StartBox } from "../peers/contender.ts";
import { engineBoxes } from "../peers/engine-api.ts";
import { ourBoxes, startPool } from "./our-pool.ts";

const AT_ONCE = 16;
const WARM_ROUNDS = 2;
/** In a warm turn. */
const CYCLES = 48;

interface Turn {
  perSecond: number;
  /** From asking for a sandbox to its first command's result. */
  firstResultsMs: number[];
}

/** The clock stops only when the last container has gone. */
async function turn(cycles: number, start: StartBox, emptied?: () => Promise<void>): Promise<Turn> {
  const firstResultsMs: number[] = [];
  const elapsedMs = await timedMs(async () => {
    await repeat(cycles, AT_ONCE, async () => {
      const startMs = performance.now();
      const box = await start();
      await box.run("true");
      firstResultsMs.push(performance.now() - startMs);
      await box.remove();
    });
    await emptied?.();
  });
  return { perSecond: (cycles * 1000) / elapsedMs, firstResultsMs };
}

export const cycleRow: Row = {
  id: "cycle",
  title: "Start, first command and removal, 16 at once, no warm sandboxes",
  needs: ["docker", "compose"],
  async run(context) {
    const pool = await startPool(context, AT_ONCE);
    const ours = ourBoxes(context, pool, BASE_IMAGE);
    const engine = engineBoxes(context, BASE_IMAGE);
    const compose = await composeBoxes(context, BASE_IMAGE);
    const cycles = (round: number): number =>
      round === 0 ? AT_ONCE : context.scaled(CYCLES, AT_ONCE);
    const turns = await interleave(1 + context.scaled(WARM_ROUNDS), {
      slotpool: (round) => turn(cycles(round), ours, pool.emptied),
      "Engine API": context.hasPeers && ((round) => turn(cycles(round), engine)),
      Compose: context.hasPeers && ((round) => turn(cycles(round), compose)),
    });

    type Name = keyof typeof turns;
    const rates = (name: Name): number[] => turns[name].map(({ perSecond }) => perSecond);
    const lead = (name: string, peer: Name, atLeast: number): Figure => {
      const value = ratio(rates("slotpool").slice(1), rates(peer).slice(1));
      return { name, value, unit: "times", target: { atLeast } };
    };
    return {
      series: (Object.keys(turns) as Name[]).flatMap((name): Series[] => [
        { name, unit: "a second", samples: rates(name).slice(1) },
        { name: `${name}, cold`, unit: "a second", samples: rates(name).slice(0, 1) },
        {
          name: `${name}, to the first result`,
          unit: "ms",
          samples: turns[name].slice(1).flatMap(({ firstResultsMs }) => firstResultsMs),
        },
      ]),
      figures: [
        lead("Compose's rate", "Compose", 5),
        lead("the Engine API's rate", "Engine API", 1.5),
      ],
    };
  },
};
