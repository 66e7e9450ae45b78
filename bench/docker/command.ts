import { interleave, timedMs } from "../lib/measure.ts";
import { provided } from "../lib/processes.ts";
import type { Row, Series } from "../lib/row.ts";
import { ratio, sum } from "../lib/statistics.ts";
import { composeBoxes } from "../peers/compose.ts";
import { BASE_IMAGE, type StartBox } from "../peers/contender.ts";
import { engineBoxes } from "../peers/engine-api.ts";
import { startSwerex } from "../peers/swerex.ts";
import { ourBoxes, startPool } from "./our-pool.ts";

const ROUNDS = 12;
const TURN_MS = 400;

/** The same loop as swerex_driver.py's. */
async function turnOf(start: StartBox): Promise<() => Promise<number[]>> {
  const box = await start();
  return async () => {
    const samples: number[] = [];
    do samples.push(await timedMs(() => box.run("true")));
    while (sum(samples) < TURN_MS);
    return samples;
  };
}

export const commandRow: Row = {
  id: "command",
  title: "Round trip of `bash -c true`",
  needs: ["docker", "compose", "swerex"],
  async run(context) {
    const { hasPeers } = context;
    const image = hasPeers ? provided("BENCH_SWEREX_IMAGE") : BASE_IMAGE;
    const turns = await interleave(context.scaled(ROUNDS, 2), {
      slotpool: await turnOf(ourBoxes(context, await startPool(context, 1), image)),
      Compose: hasPeers && (await turnOf(await composeBoxes(context, image))),
      "Engine API": hasPeers && (await turnOf(engineBoxes(context, image))),
      "SWE-ReX": hasPeers && (await startSwerex(context, image, TURN_MS)),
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
