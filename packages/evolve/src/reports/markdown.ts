import type { BatchPlan } from "../plan/plan.ts";
import { isObject } from "../python/values.ts";
import type { Records, TaskRow } from "../run/records.ts";
import { pointLines } from "./tables.ts";

/** Whatever a task or a sandbox put in the value stays inside its cell. */
function code(value: unknown): string {
  const text = typeof value === "string" ? value : JSON.stringify(value ?? undefined);
  return text ? `\`${text.replace(/[\p{Cc}`|]+/gu, " ")}\`` : "";
}

function table(head: string[], rows: unknown[][]): string {
  const lines = [head, head.map(() => "---"), ...rows.map((row) => row.map(code))];
  return lines.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

const facts = (values: Record<string, unknown>): string =>
  Object.entries(values)
    .flatMap(([name, value]) => (code(value) ? `- ${name}: ${code(value)}` : []))
    .join("\n");

export function summaryMarkdown(
  plan: BatchPlan,
  records: Records,
  metrics: Record<string, unknown>,
): string {
  const rows = records.task_results;
  const count = (success: boolean | null): number =>
    rows.filter((row) => row.success === success).length;
  const distinct = (key: "agent_id" | "view_name"): string =>
    [...new Set(rows.map((row) => row[key]))].sort().join(", ");
  const overview = facts({
    Run: plan.run_id,
    Experiment: plan.experiment_id,
    Split: plan.split_id,
    Agents: distinct("agent_id"),
    "Task runs": rows.length,
    Successes: count(true),
    Failures: count(false),
    Unscored: count(null),
    Views: distinct("view_name"),
  });
  const figures = Object.entries(metrics).flatMap(([name, value]) =>
    Object.entries(isObject(value) ? value : { "": value }).map((entry) => [name, ...entry]),
  );
  const points = pointLines(records.evaluation_points).map((it) => [
    ...[it.evaluation_point_id, it.type, it.num_train_tasks_seen, it.view, it.score],
    ...[it.baseline_score, it.gain_vs_A_0, it.num_tasks, it.update_label, it.delta_prev],
  ]);
  const head = [
    "Point",
    "Type",
    "Seen Tasks",
    "View",
    "Score",
    "A0 Score",
    "Gain",
    "Tasks",
    "Label",
    "Delta Prev",
  ];
  return `${[
    "# Run Summary",
    overview,
    "## Metrics",
    table(["Metric", "View", "Value"], figures),
    "## Evaluation Points",
    table(head, points),
  ].join("\n\n")}\n`;
}

export function failuresMarkdown(rows: readonly TaskRow[]): string {
  const sections = rows
    .filter(({ success }) => !success)
    .map(({ task_id, view_name, evaluation_point_id, baseline_role, score, error, refs }) => {
      const details = facts({
        View: view_name,
        Point: evaluation_point_id,
        Role: baseline_role,
        Score: score ?? "none: the failure is not the agent's",
        Error: error,
        Result: refs.result_path,
      });
      return `## ${code(task_id)}\n\n${details}`;
    });
  return `# Failed Task Runs\n\n${sections.join("\n\n") || "None."}\n`;
}
