import { interleave, timedMs } from "../lib/measure.ts";
import { provided } from "../lib/processes.ts";
import type { Row, Series } from "../lib/row.ts";
import { ratio, sum } from "../lib/statistics.ts";
import { composeBoxes } from "../peers/compose.ts";
import type { StartBox } from "../peers/contender.ts";
import { engineBoxes } from "../peers/engine-api.ts";
import { startSwerex } from "../peers/swerex.ts";
import { ourBoxes, startPool } from "./our-pool.ts";

const ROUNDS = 12;
const TURN_MS = 400;

type Timer = (durationMs: number) => Promise<number[]>;

/** The same loop as swerex_driver.py's. */
async function timerOf(start: StartBox): Promise<Timer> {
  const box = await start();
  return async (durationMs) => {
    const samples: number[] = [];
    do samples.push(await timedMs(() => box.run("true")));
    while (sum(samples) < durationMs);
    return samples;
  };
}

export const commandRow: Row = {
  id: "command",
  title: "Round trip of `bash -c true`",
  needs: ["docker", "compose", "swerex"],
  async run(context) {
    const image = provided("BENCH_SWEREX_IMAGE");
    const timers = {
      slotpool: await timerOf(ourBoxes(context, await startPool(context, 1), image)),
      Compose: await timerOf(await composeBoxes(context, image)),
      "Engine API": await timerOf(engineBoxes(context, image)),
      "SWE-ReX": await startSwerex(context, image),
    };
    const turns = await interleave(context.scaled(ROUNDS, 2), {
      slotpool: () => timers.slotpool(TURN_MS),
      Compose: () => timers.Compose(TURN_MS),
      "Engine API": () => timers["Engine API"](TURN_MS),
      "SWE-ReX": () => timers["SWE-ReX"](TURN_MS),
    });

    type Name = keyof typeof turns;
    const warm = (name: Name): number[] => turns[name].flat().slice(1);
    const lead = (name: Name): number => ratio(warm(name), warm("slotpool"));
    return {
      series: (Object.keys(turns) as Name[]).flatMap((name): Series[] => [
        { name, unit: "ms", samples: warm(name) },
        { name: `${name}, cold`, unit: "ms", samples: turns[name].flat().slice(0, 1) },
      ]),
      figures: [
        {
          name: "as fast as Compose",
          value: lead("Compose"),
          unit: "times",
          target: { atLeast: 10 },
        },
        { name: "as fast as SWE-ReX", value: lead("SWE-ReX"), unit: "times", target: { above: 1 } },
        { name: "as fast as the Engine API", value: lead("Engine API"), unit: "times" },
      ],
    };
  },
};
