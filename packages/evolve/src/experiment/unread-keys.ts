import { isObject } from "../python/values.ts";
import type { ExperimentConfig } from "./config.ts";

/** In these, a mistyped key changes which tasks are measured. */
const SECTIONS = ["dataloader", "evaluation_strategy"] as const;
/** SEAGym's own configs have these, though it reads none. */
const DECORATIVE = [
  "aggregation",
  "selection",
  "primary_metric",
  "replay_harm_tolerance",
  "cost_improvement_ratio",
];

/** The paths of the keys that parsing dropped. */
export function unreadKeys(written: unknown, config: ExperimentConfig): string[] {
  if (!isObject(written)) return [];
  return SECTIONS.flatMap((name) => dropped(written[name], config[name], name));
}

function dropped(written: unknown, read: unknown, path: string): string[] {
  if (Array.isArray(written) && Array.isArray(read))
    return written.flatMap((item, i) => dropped(item, read[i], `${path}[${i}]`));
  if (!isObject(written) || !isObject(read)) return [];
  return Object.keys(written)
    .filter((key) => !DECORATIVE.includes(key))
    .flatMap((key) =>
      key in read ? dropped(written[key], read[key], `${path}.${key}`) : `${path}.${key}`,
    );
}
