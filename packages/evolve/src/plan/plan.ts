import { existsSync } from "node:fs";
import { z } from "zod";
import type { Experiment } from "../experiment/experiment.ts";
import { check, invalid, listed, Name, readJson, section } from "../experiment/input.ts";
import { checkKnown } from "../experiment/split.ts";
import { strataWarnings, trainBatches } from "./batches.ts";
import { checkFrozenViews, frozenViewWarnings } from "./frozen-views.ts";
import { drawViews, finalDraws, type Views } from "./views.ts";

/** Every task that a run will try, fixed before it starts. */
export interface BatchPlan {
  run_id: string;
  split_id: string;
  experiment_id: string;
  seed: number;
  train_batches: string[][];
  views: Views;
}

const Ids = z.array(Name);
const FrozenPlan = z.object({
  split_id: Name.default("unknown"),
  train_batches: z.array(Ids.min(1, "a batch must have a task")),
  views: z.object({
    update_validation: Ids.default([]),
    replay: Ids.default([]),
    final: section(z.record(z.string(), Ids)),
  }),
});

/** Reads the config's `batch_plan_path` if that exists, and otherwise draws a plan. */
export function planOf(experiment: Experiment): BatchPlan {
  const { config, split, batchPlanPath: path } = experiment;
  const ids = {
    run_id: experiment.runId,
    split_id: split.split_id,
    experiment_id: config.experiment_id,
  };
  if (path !== undefined && existsSync(path)) {
    return { ...ids, seed: config.dataloader.seed ?? config.seed, ...readFrozen(path, experiment) };
  }
  const batches = trainBatches(experiment);
  if (batches.length === 0) {
    throw invalid(
      `${experiment.file} gives no batch to train on. The split train has ` +
        `${split.splits.train.length} tasks: check it, schedule.train_size and dataloader.drop_last.`,
    );
  }
  return {
    ...ids,
    seed: config.seed,
    train_batches: batches,
    views: drawViews(experiment, batches),
  };
}

function readFrozen(
  path: string,
  experiment: Experiment,
): Pick<BatchPlan, "train_batches" | "views"> {
  const { config, index, split } = experiment;
  const where = `The batch plan ${path}`;
  const plan = check(FrozenPlan, readJson(path, "the batch plan").value, path);
  const { train_batches: batches, views } = plan;
  checkKnown(taskIdsOf(plan), index, where);
  if (![split.split_id, "unknown"].includes(plan.split_id)) {
    throw invalid(
      `${where} is for the split ${plan.split_id}, not ${split.split_id}. Remove it to draw a new one.`,
    );
  }
  const train = new Set(split.splits.train);
  const strays = batches.flat().filter((id) => !train.has(id));
  if (strays.length > 0) {
    throw invalid(
      `${where} trains on tasks outside the split train: ${listed(strays)}. Take them out of its batches.`,
    );
  }
  const epochs = config.schedule.num_epochs;
  if (batches.length === 0 || batches.length % epochs !== 0) {
    throw invalid(
      `${where} has ${batches.length} batches, which do not make ${epochs} equal epochs. ` +
        "Correct schedule.num_epochs, or remove the plan to draw a new one.",
    );
  }
  checkFrozenViews(experiment, views, where);
  // The file's keys are sorted, but a run that wrote it must go on in the order that it began in.
  const names = finalDraws(experiment).map(({ name }) => name);
  const final = Object.entries(views.final).sort(([a], [b]) => names.indexOf(a) - names.indexOf(b));
  return { train_batches: batches, views: { ...views, final: Object.fromEntries(final) } };
}

export function taskIdsOf({
  train_batches,
  views,
}: Pick<BatchPlan, "train_batches" | "views">): string[] {
  const lists = [
    ...train_batches,
    views.update_validation,
    views.replay,
    ...Object.values(views.final),
  ];
  return [...new Set(lists.flat())];
}

/** What is allowed, but unlikely to be meant. */
export function planWarnings(experiment: Experiment, { views }: BatchPlan): string[] {
  const { config, split } = experiment;
  const { update_validation: validation, replay } = config.evaluation_strategy;
  const empty = Object.keys(views.final).filter((name) => views.final[name]?.length === 0);
  if (validation.enabled && views.update_validation.length === 0) empty.push("update_validation");
  if (replay.enabled && views.replay.length === 0) empty.push("replay");
  const test = new Set(split.splits.test);
  return [
    ...strataWarnings(experiment),
    ...frozenViewWarnings(experiment, views),
    ...empty.map((name) => `The view ${name} is empty, so it measures nothing.`),
    ...(replay.enabled && replay.frequency === 0
      ? ["replay.frequency is 0, so replay never runs."]
      : []),
    ...(views.update_validation.some((id) => test.has(id))
      ? ["update_validation uses test tasks, so a checkpoint chosen by it has seen the test."]
      : []),
  ];
}
