import { setMaxListeners } from "node:events";

/**
 * Runs `work` with a signal that aborts when any of `parents` does, or when `work` says so.
 * `AbortSignal.any` would leak into a long-lived parent on Node 20.
 */
export async function withLinkedSignal<T>(
  parents: readonly AbortSignal[],
  work: (controller: AbortController) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const forward = (): void => {
    const aborted = parents.find((parent) => parent.aborted);
    if (aborted) controller.abort(aborted.reason);
  };
  for (const parent of parents) parent.addEventListener("abort", forward);
  forward();
  try {
    return await work(controller);
  } finally {
    for (const parent of parents) parent.removeEventListener("abort", forward);
  }
}

/**
 * Visits the items in order, `limit` at a time, until `signal` aborts. The first failure aborts the
 * other visits, and is thrown once they have ended.
 */
export function visitEach<T>(
  items: readonly T[],
  limit: number,
  signal: AbortSignal,
  visit: (item: T, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  return withLinkedSignal([signal], async (stop) => {
    const queue = items.values();
    const failures: unknown[] = [];
    const lane = async (): Promise<void> => {
      for (const item of queue) {
        if (stop.signal.aborted) return;
        await visit(item, stop.signal).catch((error: unknown) => {
          failures.push(error);
          stop.abort(error);
        });
      }
    };
    await Promise.all(Array.from({ length: Math.min(limit, items.length) }, lane));
    if (failures.length > 0) throw failures[0];
  });
}
