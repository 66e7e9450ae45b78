// What AHE's editor is shown: how the batch went, against all that went before.
import { z } from "zod";
import { fileName } from "../files.ts";
import type { HarnessFiles } from "../harness.ts";
import { groupBy, mean } from "../metrics/scores.ts";
import type { Batch } from "./method.ts";
import { outcomeOf, traceOf } from "./prompting.ts";

export const History = z.object({
  version: z.literal(1).default(1),
  updates: z
    .array(
      z.object({
        update: z.int(),
        pass_rate: z.number(),
        /** By task: whether all its tries passed. */
        passed: z.record(z.string(), z.boolean()),
        /** The editor's own account of what it changed next. */
        changes: z.unknown().optional(),
      }),
    )
    .default([]),
});
export type History = z.infer<typeof History>;
type Round = History["updates"][number];

export function roundOf({ update_index: update, trajectories }: Batch): Round {
  const byTask = [...groupBy(trajectories, ({ task_id }) => task_id)];
  return {
    update,
    pass_rate: mean(trajectories.map(({ success }) => Number(success))),
    passed: Object.fromEntries(byTask.map(([id, tries]) => [id, tries.every((it) => it.success)])),
  };
}

/** By path under /workspace. */
export function evidenceOf(batch: Batch, history: History, maxCharacters: number): HarnessFiles {
  const traces = batch.trajectories.map((trajectory, i) => [
    `evidence/traces/${trajectory.success ? "passed" : "failed"}-${i + 1}-${fileName(trajectory.task_id)}.md`,
    `${traceOf(trajectory, maxCharacters)}\n${outcomeOf(trajectory)}\n`,
  ]);
  return {
    ...Object.fromEntries(traces),
    "evidence/digest.md": digestOf(batch, history),
    "evidence/history.json": `${JSON.stringify(history.updates, null, 2)}\n`,
  };
}

function digestOf(batch: Batch, { updates: earlier }: History): string {
  const { trajectories } = batch;
  const round = roundOf(batch);
  const passes = trajectories.filter(({ success }) => success).length;
  const errors = trajectories.filter(({ error }) => error !== null).length;
  const best = [...earlier, round].reduce((a, b) => (b.pass_rate > a.pass_rate ? b : a));
  const lines = Object.entries(round.passed).map(([id, passed]) => {
    const past = earlier.flatMap((each) => each.passed[id] ?? []);
    const record = [...past, passed].map((it) => (it ? "pass" : "fail")).join(", ");
    return `- ${id}: ${record} (${trendOf(past, passed)})`;
  });
  return `# Update ${round.update}

${passes} passed and ${trajectories.length - passes} failed, ${errors} of them with an error.
The best pass rate so far is ${best.pass_rate.toFixed(2)}, at update ${best.update}. Batches differ in their tasks.

## Each task's results, oldest first

${lines.join("\n")}
`;
}

function trendOf(past: readonly boolean[], passed: boolean): string {
  if (past.length === 0) return "new";
  if (past.at(-1) !== passed)
    return passed ? "fixed since its last try" : "broken since its last try";
  return past.every((it) => it === passed) ? "stable" : "unstable";
}
