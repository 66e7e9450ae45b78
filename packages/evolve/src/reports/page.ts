// reports/report.html: one file, with no script and nothing to fetch.
import { tokensOf } from "../metrics/costs.ts";
import type { Gains, PairedGain } from "../metrics/gains.ts";
import { groupBy, meanScore, sum } from "../metrics/scores.ts";
import type { BatchPlan } from "../plan/plan.ts";
import type { Journal } from "../run/journal.ts";
import type { MetricRow, Records } from "../run/records.ts";
import { gainChart, lineChart, type Series } from "./charts.ts";
import { harnessDiff } from "./harness-diff.ts";
import { type Content, fixed, html, signed, table } from "./markup.ts";
import { STYLE } from "./style.ts";

/** Later updates are shown, but folded. */
const UPDATES_UNFOLDED = 10;

export interface Report {
  plan: BatchPlan;
  method: string;
  journal: Journal;
  gains: Gains;
  isFinished: boolean;
}

export function reportPage({ plan, method, journal, gains, isFinished }: Report): string {
  const { records } = journal;
  const rollouts = records.task_results;
  const unscored = rollouts.filter(({ score }) => score === null).length;
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${plan.experiment_id}</title><style>${STYLE}</style></head><body>
<h1>${plan.experiment_id}</h1>
<p class="note">Method: ${method} · Split: ${plan.split_id} · Seed: ${plan.seed} · Updates: ${records.agent_updates.length} · Rollouts: ${rollouts.length}</p>
${!isFinished && html`<p class="alert">This run has not finished.</p>`}
${unscored > 0 && html`<p class="alert">Rollouts with no score: ${unscored}. Their failure was not the agent's, so they count in no score and no gain. See failures.md.</p>`}
${finalViews(records, gains.final)}
${checkpointEvals(records)}
${learningCurve(records)}
${viewOverTime("Update validation", "update_validation", records, gains.update_validation)}
${viewOverTime("Replay", "replay", records, gains.replay)}
${costs(records.metric_inputs)}
${updates(journal)}
</body></html>
`.text;
}

const interval = (gain: PairedGain | undefined): string =>
  gain ? `${signed(gain.gain)} [${signed(gain.low)}, ${signed(gain.high)}]` : "–";

function finalViews({ evaluation_points: points }: Records, gains: Gains["final"]): Content {
  const views = Object.entries(points.find(({ type }) => type === "final")?.evaluations ?? {});
  if (views.length === 0) return false;
  const rows = views.map(([view, { baseline_score, score }]) => {
    const gain = gains[view];
    const {
      before = baseline_score,
      after = score,
      tasks = 0,
      improved = 0,
      worsened = 0,
    } = gain ?? {};
    return [view, fixed(before), fixed(after), interval(gain), tasks, improved, worsened];
  });
  return html`<h2>Final views</h2>
${Object.keys(gains).length > 0 && gainChart("Gain of the trained harness over the initial one", gains)}
${table(["View", "Initial", "Trained", "Gain [95% interval]", "Paired tasks", "Better", "Worse"], rows)}
<p class="note">An interval that includes 0 is grey: these tasks do not tell the two harnesses apart.</p>`;
}

function checkpointEvals({ task_results }: Records): Content {
  const tried = task_results.filter(({ mode }) => mode === "checkpoint_eval");
  const groups = groupBy(tried, (row) => `${row.agent_checkpoint_id}: ${row.view_name}`);
  const rows = [...groups].map(([name, group]) => [name, fixed(meanScore(group)), group.length]);
  return (
    rows.length > 0 &&
    html`<h2>Checkpoints</h2>${table(["Checkpoint and view", "Score", "Rollouts"], rows)}`
  );
}

const byBatch = (rows: readonly MetricRow[]): [number, MetricRow[]][] =>
  [...groupBy(rows, (row) => row.train_batch_index ?? 0)].sort(([a], [b]) => a - b);

function learningCurve({ task_results: rows }: Records): Content {
  const curve = (name: string, view: string, shift = 0): Series => ({
    name,
    points: byBatch(rows.filter(({ view_name }) => view_name === view)).flatMap(
      ([batch, group]) => {
        const y = meanScore(group);
        return y === null ? [] : { x: batch + shift, y };
      },
    ),
  });
  // A batch is tried before it is learned from.
  const series = [
    curve("validation", "update_validation"),
    curve("replay", "replay"),
    curve("next training batch", "train", -1),
  ];
  if (series.every(({ points }) => points.length === 0)) return false;
  return html`<h2>Learning curve</h2>${lineChart("Mean score", series, [0, 1])}`;
}

function viewOverTime(
  title: string,
  view: string,
  records: Records,
  gains: Gains["replay"],
): Content {
  const points = records.evaluation_points.filter(({ evaluations }) => view in evaluations);
  if (points.length === 0) return false;
  const isLabelled = view === "update_validation";
  const first = points[0]?.evaluation_point_id;
  const rows = points.map(
    ({ evaluation_point_id: id, evaluations, update_assessment: { label } }) => [
      ...[id, fixed(evaluations[view]?.score), interval(gains.prev[id]), interval(gains.base[id])],
      ...(isLabelled
        ? [label !== "not_applicable" && html`<span class="${label}">${label}</span>`]
        : []),
    ],
  );
  const head = [
    "Point",
    "Score",
    "Gain over the one before",
    `Gain over ${first}`,
    ...(isLabelled ? ["Label"] : []),
  ];
  return html`<h2>${title}</h2>
${Object.keys(gains.base).length > 0 && gainChart(`Gain over ${first}`, gains.base)}${table(head, rows)}`;
}

const tokensIn = (rows: readonly MetricRow[]): number =>
  sum(rows.map(({ cost }) => tokensOf(cost) ?? 0));

function costs(rows: readonly MetricRow[]): Content {
  const running = (name: string, some: MetricRow[]): Series => {
    let total = 0;
    const points = byBatch(some).map(([x, group]) => {
      total += tokensIn(group);
      return { x, y: total };
    });
    return { name, points };
  };
  const series = [
    running(
      "rollouts",
      rows.filter(({ mode }) => mode !== "update" && mode !== "checkpoint_eval"),
    ),
    running(
      "updates",
      rows.filter(({ mode }) => mode === "update"),
    ),
  ];
  const lineOf = (name: string, group: readonly MetricRow[]): Content[] => {
    const total = (field: string, digits: number): string => {
      const values = group.flatMap(({ cost }) => cost[field] ?? []);
      return values.length > 0 ? sum(values).toFixed(digits) : "–";
    };
    return [
      name,
      group.length,
      tokensIn(group).toLocaleString("en"),
      total("tool_calls", 0),
      total("wall_time", 0),
      total("cost_usd", 4),
    ];
  };
  const lines = [...groupBy(rows, (row) => row.view_name)].map(([view, group]) =>
    lineOf(view, group),
  );
  return html`<h2>Cost</h2>${tokensIn(rows) > 0 && lineChart("Tokens so far", series, [0])}
${table(["View", "Records", "Tokens", "Tool calls", "Seconds", "USD"], [...lines, lineOf("All", rows)])}`;
}

function updates({ records, states }: Journal): Content {
  const blocks = records.agent_updates.map(({ summary, train_batch_index: batch }, i) => {
    const diff = harnessDiff(states[i]?.harness ?? {}, states[i + 1]?.harness ?? {});
    const { error } = summary.logs;
    return html`<details${diff.length > 0 && i < UPDATES_UNFOLDED && " open"}><summary>Update ${summary.update_index}, batch ${String(batch)}: ${summary.status}</summary>
${typeof error === "string" && html`<p class="alert">${error}</p>`}${diff.length > 0 ? diff : html`<p class="note">The harness did not change.</p>`}</details>\n`;
  });
  const first = harnessDiff({}, states[0]?.harness ?? {});
  const initial =
    first.length > 0 && html`<details><summary>Initial harness</summary>${first}</details>`;
  return blocks.length > 0 && html`<h2>The harness at each update</h2>${initial}${blocks}`;
}
