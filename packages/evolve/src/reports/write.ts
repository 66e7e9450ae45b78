import { join } from "node:path";
import { writeAtomically, writeJson } from "../files.ts";
import { type Gains, gainsOf } from "../metrics/gains.ts";
import { computeMetrics } from "../metrics/metrics.ts";
import { RUN_FORMAT_VERSION } from "../run/journal.ts";
import { isFinished, readRunFile } from "../run/run-folder.ts";
import { schedulingSummary } from "../run/scheduling.ts";
import type { Run } from "../run/stage.ts";
import { failuresMarkdown, summaryMarkdown } from "./markdown.ts";
import { reportPage } from "./page.ts";
import { pointsCsv, tasksCsv } from "./tables.ts";

export interface Figures {
  metrics: Record<string, unknown>;
  gains: Gains;
  /** Rollouts whose failure was not the agent's. */
  unscored: number;
  /** The path of the HTML report. */
  report: string;
}

/** Rewrites metrics.json and reports/ from the journal. */
export function writeReports({ experiment, plan, journal }: Run): Figures {
  const { records, runDir } = journal;
  const { config } = experiment;
  const metrics = computeMetrics(experiment.metrics, records.metric_inputs, config.metrics);
  const gains = gainsOf(records.metric_inputs);
  const { method } = readRunFile(runDir);
  const at = (name: string): string => join(runDir, "reports", name);
  writeJson(join(runDir, "metrics.json"), metrics);
  writeJson(at("gains.json"), { version: RUN_FORMAT_VERSION, ...gains });
  writeAtomically(at("tasks.csv"), tasksCsv(records.task_results));
  writeAtomically(at("evaluation_points.csv"), pointsCsv(records.evaluation_points));
  writeAtomically(at("summary.md"), summaryMarkdown(plan, records, metrics));
  writeAtomically(at("failures.md"), failuresMarkdown(records.task_results));
  writeAtomically(
    at("report.html"),
    reportPage({ plan, method, journal, gains, isFinished: isFinished(journal) }),
  );
  if (config.runtime_scheduling.enabled) {
    writeJson(at("scheduling_summary.json"), schedulingSummary(config, records));
  }
  const unscored = records.task_results.filter(({ score }) => score === null).length;
  return { metrics, gains, unscored, report: at("report.html") };
}
