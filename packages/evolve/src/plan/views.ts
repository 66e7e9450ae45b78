import { isDeepStrictEqual } from "node:util";
import type { SPLITS } from "../experiment/config.ts";
import type { Experiment } from "../experiment/experiment.ts";
import { type Fields, invalid, listed } from "../experiment/input.ts";
import type { TaskRecord } from "../experiment/task-index.ts";
import { sample, seedFor, valueAt } from "./sampling.ts";

export interface Views {
  update_validation: string[];
  replay: string[];
  final: Record<string, string[]>;
}

interface Draw {
  name: string;
  namespace: string;
  source_split: (typeof SPLITS)[number];
  filter?: Fields;
  size: number | null | undefined;
}

const PROBE = "negative_transfer_probe";
/** Rows are told apart by their view's name. */
const TAKEN_NAMES = ["train", "update_validation", "replay", "agent_update"];

export function drawViews(experiment: Experiment, batches: readonly string[][]): Views {
  const { config, split } = experiment;
  const { update_validation: validation, replay } = config.evaluation_strategy;
  const skipsValidation =
    !validation.enabled ||
    (validation.allow_empty && split.splits[validation.source_split].length === 0);
  const drawReplay = ({ source, replay_size: size } = replay): string[] =>
    source === "seen_train_tasks"
      ? sample(batches.flat(), size, seedFor(config, "replay"))
      : draw(experiment, { name: "replay", namespace: "replay", source_split: source, size });
  return {
    update_validation: skipsValidation
      ? []
      : draw(experiment, {
          name: "update_validation",
          namespace: "update_validation",
          source_split: validation.source_split,
          size: validation.val_size === undefined ? config.schedule.val_size : validation.val_size,
        }),
    replay: replay.enabled ? drawReplay() : [],
    final: Object.fromEntries(finalDraws(experiment).map((it) => [it.name, draw(experiment, it)])),
  };
}

export function finalDraws({ config, file }: Experiment): Draw[] {
  const { final_test_views: views, negative_transfer_probe: probe } = config.evaluation_strategy;
  const draws: Draw[] = views.map((view) => ({
    ...view,
    namespace: `final:${view.name}`,
    size: view.test_size === undefined ? config.schedule.test_size : view.test_size,
  }));
  if (probe.enabled)
    draws.push({ ...probe, name: PROBE, namespace: PROBE, size: probe.probe_size });
  const names = [...TAKEN_NAMES, ...draws.map(({ name }) => name)];
  const taken = names.find((name, index) => names.indexOf(name) < index);
  if (taken === undefined) return draws;
  throw invalid(`A final view in ${file} is named ${taken}, as another view is. Rename it.`);
}

function attributeOf({ attributes }: TaskRecord, key: string): unknown {
  const path = key.split(".").filter((part) => part !== "attributes");
  return valueAt(attributes, path);
}

export function passes(task: TaskRecord, filter: Fields = {}): boolean {
  return Object.entries(filter).every(([key, wanted]) =>
    [wanted].flat().some((option) => isDeepStrictEqual(option, attributeOf(task, key))),
  );
}

function draw(experiment: Experiment, view: Draw): string[] {
  const { config, index, split, file } = experiment;
  if (view.size === 0) return [];
  const empty = `The view ${view.name} in ${file} is empty`;
  let ids = split.splits[view.source_split];
  if (ids.length === 0) {
    throw invalid(
      `${empty}: the split ${view.source_split} has no task. Add some, or drop the view.`,
    );
  }
  for (const [key, wanted] of Object.entries(view.filter ?? {})) {
    const kept = ids.filter((id) => passes(index.get(id), { [key]: wanted }));
    if (kept.length === 0) {
      throw invalid(
        `${empty}: its filter wants ${key} to be ${JSON.stringify(wanted)}, but its tasks in ` +
          `${view.source_split} have ${listed(ids.map((id) => JSON.stringify(attributeOf(index.get(id), key))))}. ` +
          "Change the filter, or drop the view.",
      );
    }
    ids = kept;
  }
  return sample(ids, view.size, seedFor(config, view.namespace));
}
