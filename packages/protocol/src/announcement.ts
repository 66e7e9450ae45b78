import { z } from "zod";
import { DEFAULT_TENANT, Requirements } from "./pool.ts";
import { Prospect } from "./prospect.ts";
import { RolloutConfig } from "./rollout-config.ts";
import { Id } from "./sandbox.ts";
import { parseTemplate, Task } from "./task.ts";

export const MAX_ANNOUNCED_PROSPECTS = 1024;
export const MAX_ANNOUNCEMENT_TTL_MS = 3_600_000;

/** The body of `PUT /v1/announcements/:id`: what a client is about to ask for, soonest first. */
export const Announcement = z.object({
  tenant: Id.default(DEFAULT_TENANT),
  requires: Requirements.optional(),
  prospects: z
    // A prospect's own `requires` takes the place of the announcement's.
    .array(Prospect.extend({ requires: Requirements.optional() }))
    .min(1)
    .max(MAX_ANNOUNCED_PROSPECTS),
  /** It is forgotten this long after it was last put. */
  ttlMs: z.int().positive().max(MAX_ANNOUNCEMENT_TTL_MS).default(600_000),
});
export type Announcement = z.input<typeof Announcement>;

/** The body of `PUT /v1/announcements/:id/tasks`: a run that is about to be submitted. */
export const TaskAnnouncement = Announcement.omit({ prospects: true }).extend({
  tasks: z
    .array(Task)
    .min(1, "must name a task. To announce nothing, withdraw the announcement")
    .max(MAX_ANNOUNCED_PROSPECTS, `must be at most ${MAX_ANNOUNCED_PROSPECTS}. Name the soonest`),
  /** For each task. */
  rollouts: z.int().min(1).max(100_000).default(1),
  config: RolloutConfig.optional(),
});
export type TaskAnnouncement = z.input<typeof TaskAnnouncement>;

/**
 * What `count` rollouts of a task will start. It is the image alone if the sandbox has a secret,
 * which is filled in too late, or must mount an installed agent's toolkit.
 */
export function prospectOf(task: Task, count = 1, config?: Pick<RolloutConfig, "agent">): Prospect {
  const { image, resources, sandbox, timeLimits } = task;
  const hasTemplate = Object.values(sandbox.env ?? {}).some((value) => parseTemplate(value));
  const { setupMs } = timeLimits;
  const isImageAlone = hasTemplate || config?.agent.kind === "installed";
  return { image, resources, sandbox: isImageAlone ? undefined : sandbox, setupMs, count };
}
