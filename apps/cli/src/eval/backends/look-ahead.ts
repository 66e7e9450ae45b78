import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { SchedulerClient } from "@slotpool/client";
import {
  type Announcement,
  type Prospect,
  prospectOf,
  type RolloutConfig,
  type Task,
} from "@slotpool/protocol";

/** Each is packed and uploaded before its turn. */
const TASKS_AHEAD = 16;
const INTERVAL_MS = 1000;
/** Short, so that nodes soon stop preparing for an eval that was killed. */
const TTL_MS = 60_000;
const CALL_TIMEOUT_MS = 5000;

export type Announcer = Pick<SchedulerClient, "announce" | "withdraw">;

export interface ComingTask {
  pack(): Promise<Task>;
  /** Its rollouts that have not asked for a slot yet. */
  unbegun: number;
}

/**
 * Tells the pool which tasks come next, until `signal` aborts. Never rejects: an announcement is a
 * hint, and a task that cannot be packed fails when its turn comes.
 */
export async function announceComing(
  announcer: Announcer,
  tasks: readonly ComingTask[],
  { config, ...terms }: Pick<Announcement, "tenant" | "requires"> & { config?: RolloutConfig },
  signal: AbortSignal,
  intervalMs = INTERVAL_MS,
): Promise<void> {
  const id = randomUUID();
  const unpackable = new Set<ComingTask>();
  let first = 0;
  let said: { counts: string; atMs: number } | undefined;

  while (!signal.aborted) {
    while (tasks[first]?.unbegun === 0) first++;
    if (first === tasks.length) break;
    const coming = tasks.slice(first, first + TASKS_AHEAD);
    const counts = `${first}: ${coming.map(({ unbegun }) => unbegun)}`;
    if (counts !== said?.counts || performance.now() - said.atMs > TTL_MS / 2) {
      const prospects: Prospect[] = [];
      for (const each of coming) {
        if (signal.aborted || unpackable.has(each)) continue;
        const task = await each.pack().catch(() => void unpackable.add(each));
        if (task && each.unbegun > 0) prospects.push(prospectOf(task, each.unbegun, config));
      }
      said = { counts, atMs: performance.now() };
      if (prospects.length > 0) {
        await announcer
          .announce(id, { ...terms, prospects, ttlMs: TTL_MS }, signal)
          .catch(() => {});
      }
    }
    await sleep(intervalMs, undefined, { signal }).catch(() => {});
  }
  if (said) await announcer.withdraw(id, AbortSignal.timeout(CALL_TIMEOUT_MS)).catch(() => {});
}
