// What slotpool and the peers have in common, so that a row drives each with the same code.
import type { Context } from "../lib/row.ts";

export const BASE_IMAGE = "slotpool-base:1";

/** slotpool's default limits, which are also SETA's. */
export const LIMITS = { cpus: 1, memoryMiB: 2048 };

export interface Box {
  /** Runs `bash -c COMMAND`, and throws unless it exits with 0. */
  run(command: string): Promise<void>;
  remove(): Promise<void>;
}

export type StartBox<B extends Box = Box> = () => Promise<B>;

/** Removes the boxes that a row leaves, even one that is still starting when the row ends. */
export function tidied<B extends Box>(context: Context, start: StartBox<B>): StartBox<B> {
  const left = new Set<Promise<B>>();
  let hasEnded = false;
  context.defer(async () => {
    hasEnded = true;
    await Promise.allSettled([...left].map(async (box) => (await box).remove()));
  });
  return () => {
    if (hasEnded) return Promise.reject(new Error("The row has ended."));
    const starting = start().then((box): B => {
      let removal: Promise<void> | undefined;
      const remove = (): Promise<void> =>
        (removal ??= box.remove().finally(() => left.delete(starting)));
      return { ...box, remove };
    });
    left.add(starting);
    return starting;
  };
}
