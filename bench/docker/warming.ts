import { API_KEY_HEADER, keyToSend, type RolloutResult } from "@slotpool/protocol";
import { API_KEY } from "../lib/daemons.ts";
import { repeat } from "../lib/measure.ts";
import type { Context, Figure, Row, Series } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { composeBoxes } from "../peers/compose.ts";
import { BASE_IMAGE } from "../peers/contender.ts";
import { expectPassed, startFarm, startUp, uploadTasks } from "./farm.ts";

/** At least 200 rollouts follow the first wave. */
const TASKS = 27;
const GROUP = 8;
const AT_ONCE = 12;
const SPARE_SLOTS = 6;
/** Compose's two runs are shorter. */
const FEW_TASKS = 6;
/** Takes 2 to 4 seconds. */
const WORK = "sleep $((2 + RANDOM % 2)).$((RANDOM % 10)) && touch /done";

interface OurRun {
  /** Each rollout's, in the order of their grants. */
  waitsMs: number[];
  /** How many of them took a warm sandbox. */
  hits: number;
}

async function warmStarts(nodeUrl: string): Promise<number> {
  const headers = { [API_KEY_HEADER]: keyToSend(API_KEY) };
  const reply = await fetch(`${nodeUrl}/metrics`, { headers });
  if (!reply.ok) throw new Error(`The node's metrics answered ${reply.status}.`);
  return Number(/start_seconds_count\{.*warm="true".*\} (\d+)/.exec(await reply.text())?.[1] ?? 0);
}

async function ourRun(context: Context, spareSlots: number): Promise<OurRun> {
  context.say(`slotpool, with ${spareSlots} spare slots`);
  const farm = await startFarm(context, AT_ONCE, spareSlots);
  const tasks = await uploadTasks(context, farm, context.scaled(TASKS, 3), WORK);
  await farm.client.submitRun("warming", {
    config: { agent: { kind: "oracle" }, maxAttempts: 1 },
    groups: tasks.map((task) => ({ task, rollouts: GROUP })),
  });
  const results: RolloutResult[] = [];
  for await (const step of farm.client.follow("warming")) {
    results.push(...step.results.map(({ result }) => result));
  }
  const hits = await warmStarts(farm.node.url);
  await farm.stop();
  results.forEach(expectPassed);
  const waitsMs = results
    .map(startUp)
    .sort((a, b) => a.startMs - b.startMs)
    .map(({ startMs, endMs }) => endMs - startMs);
  return { waitsMs, hits };
}

async function composeWaitsMs(context: Context): Promise<number[]> {
  const start = await composeBoxes(context, BASE_IMAGE);
  context.say("Compose");
  return repeat(GROUP * context.scaled(FEW_TASKS, 3), AT_ONCE, async () => {
    const startMs = performance.now();
    const box = await start();
    await box.run("true");
    const waitMs = performance.now() - startMs;
    await box.run(WORK);
    await box.remove();
    return waitMs;
  });
}

/** The first wave starts all together, and would weigh more in a shorter run. */
const laterWaves = (waitsMs: number[]): number[] => waitsMs.slice(AT_ONCE);

export const warmingRow: Row = {
  id: "warming",
  title: "Grant to first command's result, over 200 queued rollouts, with warming",
  needs: ["docker", "compose"],
  async run(context) {
    // A pool cannot pause its queue for another's turn, so Compose runs before and after.
    const before = context.hasPeers ? await composeWaitsMs(context) : [];
    const full = await ourRun(context, 0);
    const spare = await ourRun(context, SPARE_SLOTS);
    const after = context.hasPeers ? await composeWaitsMs(context) : [];

    const compose = [before, after].flatMap(laterWaves);
    const seriesOf = (name: string, ...runs: number[][]): Series[] => [
      { name, unit: "ms", samples: runs.flatMap(laterWaves) },
      { name: `${name}, cold`, unit: "ms", samples: runs.flatMap((run) => run.slice(0, AT_ONCE)) },
    ];
    const lead = (name: string, { waitsMs }: OurRun): Figure => ({
      name: `as fast as Compose, ${name}`,
      value: ratio(compose, laterWaves(waitsMs)),
      unit: "times",
      target: { atLeast: 10 },
    });
    return {
      series: [
        ...seriesOf(`slotpool, ${SPARE_SLOTS} spare slots`, spare.waitsMs),
        ...seriesOf("slotpool, no spare slots", full.waitsMs),
        ...seriesOf("Compose", before, after),
      ],
      figures: [
        lead(`on a full pool with \`--spare-slots ${SPARE_SLOTS}\``, spare),
        lead("on a full pool with no spare slots, the default", full),
      ],
      notes: [
        `Of ${full.waitsMs.length} starts, ${spare.hits} were warm with spare slots, and ` +
          `${full.hits} without.`,
      ],
    };
  },
};
