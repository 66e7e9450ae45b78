import { interleave, ratePerSecond, repeat } from "../lib/measure.ts";
import type { Row } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { BASE_IMAGE, type StartBox } from "../peers/contender.ts";
import { engineBoxes } from "../peers/engine-api.ts";
import { ourBoxes, startPool } from "./our-pool.ts";

const SANDBOXES = 32;
const STARTS_AT_ONCE = 8;
const WARM_ROUNDS = 5;
const TURN_MS = 1500;

export const throughputRow: Row = {
  id: "throughput",
  title: "Commands a second over 32 sandboxes",
  needs: ["docker"],
  async run(context) {
    const sandboxes = context.scaled(SANDBOXES, 2);
    const turnOf = async (start: StartBox): Promise<() => Promise<number>> => {
      const boxes = await repeat(sandboxes, STARTS_AT_ONCE, start);
      const jobs = boxes.map((box) => () => box.run("true"));
      return () => ratePerSecond(TURN_MS, jobs);
    };
    const { ours, engine } = await interleave(1 + context.scaled(WARM_ROUNDS, 2), {
      ours: await turnOf(ourBoxes(context, await startPool(context, sandboxes), BASE_IMAGE)),
      engine: context.hasPeers && (await turnOf(engineBoxes(context, BASE_IMAGE))),
    });

    const unit = "a second";
    return {
      series: [
        { name: "slotpool", unit, samples: ours.slice(1) },
        { name: "slotpool, cold", unit, samples: ours.slice(0, 1) },
        { name: "Engine API", unit, samples: engine.slice(1) },
        { name: "Engine API, cold", unit, samples: engine.slice(0, 1) },
      ],
      figures: [
        {
          name: "the Engine API's",
          value: ratio(ours.slice(1), engine.slice(1)),
          unit: "times",
          target: { atLeast: 6 },
        },
      ],
    };
  },
};
