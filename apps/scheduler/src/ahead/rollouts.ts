import { prospectOf, type Task } from "@slotpool/protocol";
import type { Wants } from "../plan/wants.ts";
import type { Manifest, Manifests } from "../runs/manifests.ts";
import { type Hint, hintFor } from "./hints.ts";

/** Lives as long as the task's manifest is cached. */
const hints = new WeakMap<Task, Hint | undefined>();

export function hintOfTask(task: Task, { request }: Manifest): Hint | undefined {
  if (!hints.has(task))
    hints.set(task, hintFor(prospectOf(task, 1, request.config), task.resources));
  return hints.get(task);
}

export const runOfTicket = (ticketId: string): string => ticketId.slice(0, ticketId.indexOf("/"));

/** Never waits for the store: looking ahead has read the manifest of any run that has waited. */
export function wantsOfRollout(
  manifests: Manifests,
  ticketId: string,
  rollout: number,
): Wants | undefined {
  const manifest = manifests.peek(runOfTicket(ticketId));
  return manifest && rollout < manifest.layout.total
    ? hintOfTask(manifest.layout.locate(rollout).task, manifest)?.wants
    : undefined;
}
