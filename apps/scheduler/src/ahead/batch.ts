import {
  type Announcement,
  DEFAULT_TIME_LIMITS,
  prospectOf,
  type RolloutConfig,
  requirementsOf,
  type Task,
  type TaskAnnouncement,
} from "@slotpool/protocol";
import type { z } from "zod";

/** What a run of these tasks will ask of the nodes. */
export function announcementOf({
  tenant,
  requires,
  tasks,
  rollouts,
  config,
  ttlMs,
}: z.output<typeof TaskAnnouncement>): z.output<typeof Announcement> {
  const prospects = tasks.map((task) => ({
    ...prospectOf(task, rollouts, config),
    ...(config && { setupMs: setupMsOf(task, config) }),
    requires: requirementsOf(task, requires),
  }));
  return { tenant, prospects, ttlMs };
}

function setupMsOf(task: Task, { timeLimits, timeoutMultiplier = 1 }: RolloutConfig): number {
  const limitMs = timeLimits.setupMs ?? task.timeLimits.setupMs ?? DEFAULT_TIME_LIMITS.setupMs;
  return Math.min(Math.ceil(limitMs * timeoutMultiplier), Number.MAX_SAFE_INTEGER);
}
