import { setTimeout as sleep } from "node:timers/promises";
import type { RolloutResult } from "@slotpool/protocol";
import { startScriptedModel } from "../../test/support/scripted-model.ts";
import type { Row } from "../lib/row.ts";
import { type Span, timeWithinMs } from "../lib/statistics.ts";
import { expectPassed, startFarm, startUp, uploadTasks } from "./farm.ts";

/** What a node takes by default on two cores. */
const SLOTS = 8;
const TURNS = 20;
const TURN_MS = 1000;
/** The rollouts that each slot finishes while it is watched, and those queued for it. */
const WAVES = 2;
const QUEUED_WAVES = 10;

const lengthMs = ({ startMs, endMs }: Span): number => endMs - startMs;

export const slotUseRow: Row = {
  id: "slot-use",
  title: "Slot use, with a deep queue of 20-turn rollouts at 1 s a turn",
  needs: ["docker"],
  async run(context) {
    const turns = context.scaled(TURNS, 2);
    const model = await startScriptedModel(async ({ turn }) => {
      await sleep(TURN_MS);
      if (turn === turns - 1) return { content: "Done." };
      return { calls: [["shell_exec", { id: "main", command: "touch /done && ls /" }]] };
    });
    context.defer(model.stop);
    const farm = await startFarm(context, SLOTS);
    const tasks = await uploadTasks(context, farm, QUEUED_WAVES, "touch /done");
    const agent = { kind: "tool-loop", model: { url: model.url, name: "scripted" } } as const;
    await farm.client.submitRun("slot-use", {
      config: { agent, maxAttempts: 1 },
      groups: tasks.map((task) => ({ task, rollouts: SLOTS })),
    });

    // The queue is still deep when the watch ends. Cancelling brings in the timings of the rollouts
    // that have begun by then.
    const results: RolloutResult[] = [];
    let warmAtMs: number | undefined;
    let endMs: number | undefined;
    for await (const step of farm.client.follow("slot-use")) {
      results.push(...step.results.map(({ result }) => result));
      if (results.length >= SLOTS) warmAtMs ??= Date.now();
      if (endMs !== undefined || results.length < WAVES * SLOTS) continue;
      endMs = Date.now();
      results.forEach(expectPassed);
      await farm.client.cancelRun("slot-use");
    }
    await farm.emptied();

    const starts = results
      .slice(0, WAVES * SLOTS)
      .map(startUp)
      .sort((a, b) => a.startMs - b.startMs);
    const useful = results.flatMap(({ timings }) =>
      [timings.agent ?? [], timings.verify ?? []].flat(),
    );
    const percentSince = (startMs = Number.NaN): number => {
      const watch = { startMs, endMs: endMs ?? Number.NaN };
      return (100 * timeWithinMs(useful, watch)) / (SLOTS * lengthMs(watch));
    };
    const stage = (name: "agent" | "verify"): number[] =>
      results
        .slice(0, WAVES * SLOTS)
        .flatMap(({ timings }) => timings[name] ?? [])
        .map(lengthMs);
    return {
      series: [
        { name: "Grant to agent", unit: "ms", samples: starts.slice(SLOTS).map(lengthMs) },
        { name: "Grant to agent, cold", unit: "ms", samples: starts.slice(0, SLOTS).map(lengthMs) },
        { name: "Agent", unit: "ms", samples: stage("agent") },
        { name: "Verifier", unit: "ms", samples: stage("verify") },
      ],
      figures: [
        {
          name: "of slot time in the agent or the verifier",
          value: percentSince(warmAtMs),
          unit: "%",
          target: { atLeast: 90 },
        },
        { name: "with the cold start", value: percentSince(starts[0]?.startMs), unit: "%" },
      ],
    };
  },
};
