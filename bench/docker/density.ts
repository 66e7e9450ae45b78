import { setTimeout as sleep } from "node:timers/promises";
import { repeat, timedMs } from "../lib/measure.ts";
import { watchMemory } from "../lib/memory.ts";
import type { Row } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { BASE_IMAGE, type Box } from "../peers/contender.ts";
import { ourBoxes, startPool } from "./our-pool.ts";

const SANDBOXES = 300;
const MEMORY_MIB = 64;
const PERIOD_MS = 10_000;
const WARM_PERIODS = 1;
const STARTS_AT_ONCE = 16;
/** Commands to the lone sandbox, before the others start and again after they have gone. */
const LONE_COMMANDS = 100;

/** Sends a command to each box in turn, on the clock: a slow answer does not delay the next. */
function pacedMs(boxes: readonly Box[], gapMs: number): Promise<number[]> {
  return Promise.all(
    boxes.map(async (box, index) => {
      await sleep(index * gapMs);
      return timedMs(() => box.run("true"));
    }),
  );
}

export const densityRow: Row = {
  id: "density",
  title: "300 sandboxes of 64 MB on one node, each running a command every 10 s",
  needs: ["docker"],
  async run(context) {
    const sandboxes = context.scaled(SANDBOXES, 10);
    const gapMs = PERIOD_MS / SANDBOXES;
    const pool = await startPool(context, sandboxes);
    const memory = watchMemory(pool.node.pid);
    const start = ourBoxes(context, pool, BASE_IMAGE, { resources: { memoryMiB: MEMORY_MIB } });
    const alone = async (): Promise<number[]> => {
      const box = await start();
      const turns = Array<Box>(context.scaled(LONE_COMMANDS, 30)).fill(box);
      // Unmeasured, so that code that has yet to be compiled does not flatter the ratio.
      for (const _ of turns) await box.run("true");
      const samples = await pacedMs(turns, gapMs);
      await box.remove();
      await pool.emptied();
      return samples;
    };

    const before = await alone();
    context.say(`starting ${sandboxes} sandboxes`);
    const boxes = await repeat(sandboxes, STARTS_AT_ONCE, start);
    context.say("sending commands");
    const crowd = await pacedMs(
      Array<Box[]>(1 + WARM_PERIODS)
        .fill(boxes)
        .flat(),
      gapMs,
    );
    context.say("removing them");
    await repeat(sandboxes, STARTS_AT_ONCE, async (index) => boxes[index]?.remove());
    await pool.emptied();
    const one = [...before, ...(await alone())];

    const many = crowd.slice(sandboxes);
    const memoryMb = memory();
    return {
      series: [
        { name: `${sandboxes} sandboxes`, unit: "ms", samples: many },
        { name: `${sandboxes} sandboxes, cold`, unit: "ms", samples: crowd.slice(0, sandboxes) },
        { name: "One sandbox", unit: "ms", samples: one },
        { name: "The node manager's memory", unit: "MB", samples: memoryMb },
      ],
      figures: [
        {
          name: "the latency with one sandbox",
          value: ratio(many, one),
          unit: "times",
          target: { atMost: 2 },
        },
        {
          name: "in the node manager, at its peak",
          value: Math.max(...memoryMb),
          unit: "MB",
          target: { atMost: 400 },
        },
      ],
    };
  },
};
