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
  // An installed agent's sandbox mounts a toolkit, so one that was started without is of no use.
  const isImageAlone = config?.agent.kind === "installed";
  const prospects = tasks.map((task) => ({
    ...prospectOf(task, rollouts),
    ...(isImageAlone && { sandbox: undefined }),
    ...(config && { setupMs: setupMsOf(task, config) }),
    requires: requirementsOf(task, requires),
  }));
  return { tenant, prospects, ttlMs };
}

function setupMsOf(task: Task, { timeLimits, timeoutMultiplier = 1 }: RolloutConfig): number {
  const limitMs = timeLimits.setupMs ?? task.timeLimits.setupMs ?? DEFAULT_TIME_LIMITS.setupMs;
  return Math.min(Math.ceil(limitMs * timeoutMultiplier), Number.MAX_SAFE_INTEGER);
}
