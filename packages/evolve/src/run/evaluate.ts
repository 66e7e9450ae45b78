import { jsonText } from "../files.ts";
import { meanScore } from "../metrics/scores.ts";
import { sha256 } from "../python/values.ts";
import type { Checkpoint } from "./checkpoints.ts";
import { newPoint } from "./points.ts";
import type { Point } from "./records.ts";
import { type Run, runViews, type ViewRequest } from "./stage.ts";

/** Runs the final views once with a checkpoint's harness. In one folder, a repeat runs nothing. */
export async function evaluate(run: Run, checkpoint: Checkpoint): Promise<Point | undefined> {
  const { id, folder, harness } = checkpoint;
  // Two runs have checkpoints of the same names.
  const key = `eval_${id}_${sha256(jsonText(harness)).slice(0, 8)}`;
  const step = { train_batch_index: 0, num_train_tasks_seen: 0 };
  const point = newPoint(run, "E_0", "checkpoint_eval", step);
  const views = Object.entries(run.plan.views.final).map(
    ([view_name, ids]): ViewRequest => ({
      ...step,
      view_name,
      ids,
      harness,
      mode: "checkpoint_eval",
      evaluation_point_id: point.evaluation_point_id,
      agent_checkpoint_id: id,
      baseline_role: "checkpoint",
    }),
  );
  const entry = await run.journal.step(key, async () => {
    const { rows, records } = await runViews(run, key, views);
    for (const [i, { view_name: view, ids }] of views.entries()) {
      const score = meanScore(rows[i] ?? []);
      point.evaluations[view] = {
        view_ref: view,
        score,
        num_tasks: ids.length,
        checkpoint: folder,
      };
    }
    return { records: { ...records, evaluation_points: [point] } };
  });
  return entry.records.evaluation_points?.[0];
}
