import { randomUUID } from "node:crypto";
import { hasCause } from "@slotpool/protocol";
import { HttpError, SETA_LIFE_MS } from "@slotpool/service";
import type { Core, Poll } from "../core.ts";
import { askLease } from "../leases.ts";
import { beginGroup, commitGroup, type GroupSlot, releaseGroup } from "./scripts.ts";

const MAX_GROUP_SLOTS = 16;
const MAX_GROUPS = 10_000;
const MAX_ID_CHARS = 1024;
/** How long an id stays taken if its scheduler dies before it has asked for the lease. */
const PENDING_MS = 30_000;

/** Groups and claims ask alike, so that a seat costs the same in either. */
export const SETA_DEMAND = { tenant: "seta", priority: 0, resources: {} };

/** All of the slots or none. Whatever it throws, nothing stays held. */
export async function allocateGroup(
  core: Core,
  { taskId, slots }: { taskId: string; slots: number },
  poll: Poll,
): Promise<GroupSlot[]> {
  if (slots > MAX_GROUP_SLOTS) {
    throw new HttpError(400, `n_slots is ${slots}, but a group has at most ${MAX_GROUP_SLOTS}.`);
  }
  if (taskId.length > MAX_ID_CHARS) {
    throw new HttpError(400, `A task_id has at most ${MAX_ID_CHARS} characters.`);
  }
  const ids = { taskId, leaseId: `seta-group-${randomUUID()}` };
  try {
    await begin(core, ids);
    if (slots < 0) throw new RangeError(`n_slots is ${slots}, which SETA answers with a bare 500.`);
    if (slots > 0) await waitForSlots(core, ids, slots, poll);
    const group = await commitGroup(core.database, { ...ids, lifeMs: SETA_LIFE_MS });
    if (!group.slots) throw new HttpError(503, `Group "${taskId}" was released while it waited.`);
    poll.signal.throwIfAborted();
    return group.slots;
  } catch (error) {
    await releaseGroup(core.database, ids).catch(() => {});
    throw hasCause(error, "never_fits", "busy", "lease_ended") ? short(error.message) : error;
  }
}

async function begin({ database }: Core, ids: { taskId: string; leaseId: string }): Promise<void> {
  const begun = await beginGroup(database, {
    ...ids,
    pendingMs: PENDING_MS,
    maxGroups: MAX_GROUPS,
  });
  if (begun === "too_many") throw new HttpError(503, `The pool has ${MAX_GROUPS} groups already.`);
  if (begun === "held") {
    throw new HttpError(400, `task_id "${ids.taskId}" is already allocated. Release it first.`);
  }
}

async function waitForSlots(
  core: Core,
  { taskId, leaseId }: { taskId: string; leaseId: string },
  slots: number,
  { waitMs, signal }: Poll,
): Promise<void> {
  const label = `SETA group ${taskId}`.slice(0, 300);
  const request = { ...SETA_DEMAND, slots, label, ttlMs: SETA_LIFE_MS, maxLifeMs: SETA_LIFE_MS };
  const giveUpAtMs = performance.now() + waitMs;
  for (;;) {
    const leftMs = Math.max(0, giveUpAtMs - performance.now());
    const reply = await askLease(core, leaseId, request, { waitMs: leftMs, signal });
    if (reply.state === "granted") return;
    if (leftMs === 0) throw short(reply.reason);
  }
}

const short = (reason: string): HttpError => new HttpError(503, `Not enough free slots. ${reason}`);
