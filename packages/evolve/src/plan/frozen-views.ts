// The views of a plan that was read from a file, held against the split and the config.
import type { SPLITS } from "../experiment/config.ts";
import type { Experiment } from "../experiment/experiment.ts";
import { invalid, listed } from "../experiment/input.ts";
import { finalDraws, passes, type Views } from "./views.ts";

const REDRAW = "or remove the plan to draw a new one";

/** `where` names the plan. */
export function checkFrozenViews(experiment: Experiment, views: Views, where: string): void {
  const { update_validation: validation, replay } = experiment.config.evaluation_strategy;
  const checkSource = (name: string, ids: string[], source: (typeof SPLITS)[number]): void => {
    const allowed = new Set(experiment.split.splits[source]);
    const strays = ids.filter((id) => !allowed.has(id));
    if (strays.length === 0) return;
    throw invalid(
      `${where} has tasks in the view ${name} that are outside the split ${source}: ` +
        `${listed(strays)}. Take them out, ${REDRAW}.`,
    );
  };
  checkSource("update_validation", views.update_validation, validation.source_split);
  if (replay.enabled) {
    const source = replay.source === "seen_train_tasks" ? "train" : replay.source;
    checkSource("replay", views.replay, source);
  }
  const draws = finalDraws(experiment);
  for (const { name, source_split: source } of draws) {
    const ids = views.final[name];
    if (!ids) throw invalid(`${where} lacks the config's final view ${name}. Add it, ${REDRAW}.`);
    checkSource(name, ids, source);
  }
}

/** A plan that was drawn from this config gives none. */
export function frozenViewWarnings(experiment: Experiment, views: Views): string[] {
  const { config, index, split } = experiment;
  const draws = finalDraws(experiment);
  const test = new Set(split.splits.test);
  const warnings: string[] = [];
  const unasked = (name: string): string =>
    `The batch plan has the view ${name}, which the config does not ask for. It runs all the same.`;
  if (!config.evaluation_strategy.update_validation.enabled && views.update_validation.length > 0)
    warnings.push(unasked("update_validation"));
  for (const [name, ids] of Object.entries(views.final)) {
    const draw = draws.find((each) => each.name === name);
    if (!draw) warnings.push(unasked(name));
    const strays = ids.filter((id) => (draw ? !passes(index.get(id), draw.filter) : !test.has(id)));
    if (strays.length === 0) continue;
    const bound = draw ? "its filter" : "the split test";
    warnings.push(`The batch plan's view ${name} has tasks outside ${bound}: ${listed(strays)}.`);
  }
  return warnings;
}
