// Running views side by side, and turning their results into rows.
import type { Experiment } from "../experiment/experiment.ts";
import { fileName } from "../files.ts";
import type { HarnessFiles } from "../harness.ts";
import { groupBy } from "../metrics/scores.ts";
import type { BatchPlan } from "../plan/plan.ts";
import type { Environment, Job } from "./environment.ts";
import type { Journal } from "./journal.ts";
import {
  NO_PLACEMENT,
  type Placement,
  type Records,
  type RunIds,
  rolloutRecords,
  type TaskRow,
} from "./records.ts";
import { type Decision, decideOrder, schedulingRecords } from "./scheduling.ts";

/** What training and evaluating both work with. */
export interface Run {
  experiment: Experiment;
  plan: BatchPlan;
  journal: Journal;
  environment: Environment;
  signal: AbortSignal;
  /** Tells the user how the run is going. */
  say(message: string): void;
}

export interface ViewRequest extends Partial<Placement> {
  view_name: string;
  mode: string;
  ids: string[];
  harness: HarnessFiles;
}

export function idsOf({ experiment, plan }: Run): RunIds {
  return { run_id: plan.run_id, experiment_id: plan.experiment_id, agent_id: experiment.agent.id };
}

/** Gives each view's rows, and the records of all. `key` names the step in the journal. */
export async function runViews(
  run: Run,
  key: string,
  views: readonly ViewRequest[],
): Promise<{ rows: TaskRow[][]; records: Partial<Records> }> {
  const { config, agent, index } = run.experiment;
  const tries = (ids: string[], mode: string): string[] =>
    ids.flatMap((id) => Array(agent.attemptModes.includes(mode) ? agent.attempts : 1).fill(id));
  const decisions: (Decision | undefined)[] = [];
  const jobs = views.map(({ view_name: view, mode, ids, harness, baseline_role: role }): Job => {
    const pending = decisions.filter(Boolean).length;
    const decision = decideOrder(config, run.journal.records, { mode, ids, pending });
    decisions.push(decision);
    const tasks = tries(decision?.scheduled_task_ids ?? ids, mode).map((id) => index.get(id));
    const name = mode === "train" ? key : [key, view, role].filter(Boolean).join(".");
    return { key: fileName(name), view, mode, tasks, harness };
  });

  run.signal.throwIfAborted();
  const results = await run.environment.run(jobs);
  const rows = views.map(({ ids, harness: _, ...placement }, i) => {
    const byTask = groupBy(results[i] ?? [], ({ task_id }) => task_id);
    return tries(ids, placement.mode)
      .flatMap((id) => byTask.get(id)?.shift() ?? [])
      .map(
        (result): TaskRow => ({
          ...idsOf(run),
          ...NO_PLACEMENT,
          ...placement,
          ...result,
          split_id: run.plan.split_id,
          attributes: index.get(result.task_id).attributes,
        }),
      );
  });
  const scheduled = decisions.flatMap((it, i) => (it ? schedulingRecords(it, rows[i] ?? []) : []));
  const records: Partial<Records> = {
    ...rolloutRecords(rows.flat()),
    scheduling_decisions: scheduled.flatMap((each) => each.scheduling_decisions),
    task_runtimes: scheduled.flatMap((each) => each.task_runtimes),
  };
  return { rows, records };
}
