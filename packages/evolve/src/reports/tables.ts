// The CSV reports, with SEAGym's columns, spelt as Python's csv module spells them.
import { stringify } from "csv-stringify/sync";
import { floatText } from "../python/values.ts";
import type { Point, TaskRow, ViewSummary } from "../run/records.ts";

const TASK_COLUMNS = [
  "task_id",
  "domain",
  "view_name",
  "mode",
  "evaluation_point_id",
  "agent_id",
  "agent_checkpoint_id",
  "baseline_role",
  "score",
  "success",
  "error",
  "attempt_count",
  "attempt_successes",
  "attempt_best_score",
  "harbor_job_dir",
  "harbor_result_path",
];
const POINT_COLUMNS = [
  "evaluation_point_id",
  "type",
  "train_batch_index",
  "num_train_tasks_seen",
  "view",
  "score",
  "num_tasks",
  "baseline_score",
  "gain_vs_A_0",
  "update_label",
  "delta_prev",
];

function csv(columns: string[], rows: object[]): string {
  return stringify(rows, {
    columns,
    header: true,
    record_delimiter: "windows",
    cast: {
      // A spreadsheet would run text that starts like a formula. A negative number is none.
      string: (text) => text.replace(/\p{Cc}+/gu, " ").replace(/^\s*[=+@-]/, "'$&"),
      boolean: (value) => (value ? "True" : "False"),
      number: (value, { column }) =>
        /score|gain|delta/.test(String(column)) ? floatText(value) : String(value),
    },
  });
}

export function tasksCsv(rows: readonly TaskRow[]): string {
  const records = rows.map((row) => ({
    ...row,
    domain: row.attributes.domain,
    attempt_count: 1,
    attempt_successes: Number(row.success),
    attempt_best_score: row.score,
    harbor_job_dir: row.refs.job_dir,
    harbor_result_path: row.refs.result_path,
  }));
  return csv(TASK_COLUMNS, records);
}

type PointLine = Pick<Point, "evaluation_point_id" | "type"> &
  Point["step"] &
  Partial<ViewSummary> & { view: string; update_label: string; delta_prev: number | undefined };

/** One for each view of each point, or for a point that has none. */
export function pointLines(points: readonly Point[]): PointLine[] {
  return points.flatMap(({ evaluation_point_id, type, step, evaluations, update_assessment }) => {
    const { label: update_label, delta_prev } = update_assessment;
    const common = { evaluation_point_id, type, ...step, update_label, delta_prev };
    const views = Object.keys(evaluations).sort();
    return (views.length > 0 ? views : [""]).map((view) => ({
      ...common,
      view,
      ...evaluations[view],
    }));
  });
}

export const pointsCsv = (points: readonly Point[]): string =>
  csv(POINT_COLUMNS, pointLines(points));
