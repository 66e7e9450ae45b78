import type { ExperimentConfig } from "../experiment/config.ts";
import { shuffled } from "../python/random.ts";
import { isObject, stableHash } from "../python/values.ts";

/** Each draw has a seed of its own, so that changing one view leaves the others as they were. */
export function seedFor({ dataloader, seed }: ExperimentConfig, namespace: string): bigint {
  return BigInt(`0x${stableHash({ seed: BigInt(dataloader.seed ?? seed), namespace })}`);
}

/** A size that covers all the ids keeps their order. */
export function sample(
  ids: readonly string[],
  size: number | null | undefined,
  seed: bigint,
): string[] {
  return size == null || size >= ids.length ? [...ids] : shuffled(ids, seed).slice(0, size);
}

/** Null where the path leads nowhere. */
export function valueAt(root: unknown, path: readonly string[]): unknown {
  return path.reduce(
    (value, key) => (isObject(value) && Object.hasOwn(value, key) ? value[key] : null),
    root,
  );
}
