import { WireError } from "@slotpool/protocol";
import type { ClaimRequest } from "@slotpool/service";
import { z } from "zod";
import { Seat, Terms } from "../plan/demand.ts";
import type { Database } from "../redis/database.ts";
import { list, script } from "../redis/scripts.ts";
import beginGroupLua from "./lua/begin-group.lua?raw";
import claimSlotLua from "./lua/claim-slot.lua?raw";
import commitGroupLua from "./lua/commit-group.lua?raw";
import lib from "./lua/lib.lua?raw";
import listGroupsLua from "./lua/list-groups.lua?raw";
import releaseAllLua from "./lua/release-all.lua?raw";
import releaseGroupLua from "./lua/release-group.lua?raw";
import returnClaimLua from "./lua/return-claim.lua?raw";

type Run<Args, Reply> = (database: Database, args: Args) => Promise<Reply>;

/** Each file's header gives its contract. All are safe to repeat. */
function define<Args>(
  name: string,
  body: string,
): <Reply>(reply: z.ZodType<Reply>) => Run<Args, Reply> {
  return (reply) => {
    const defined = script<Args>(`${lib}\n${body}`)(reply);
    return (database, args) => database.runScript(`seta${name}`, defined, args);
  };
}

const GroupSlot = z.object({ nodeId: z.string(), nodeUrl: z.string(), slotId: z.int() });
export type GroupSlot = z.infer<typeof GroupSlot>;

const Group = z.object({ taskId: z.string(), ageMs: z.number(), slots: list(GroupSlot) });
export type Group = z.infer<typeof Group>;

interface GroupIds {
  taskId: string;
  leaseId: string;
}

export const beginGroup = define<GroupIds & { pendingMs: number; maxGroups: number }>(
  "BeginGroup",
  beginGroupLua,
)(z.enum(["begun", "held", "too_many"]));

export const commitGroup = define<GroupIds & { lifeMs: number }>(
  "CommitGroup",
  commitGroupLua,
)(z.object({ slots: list(GroupSlot).optional() }));

export const releaseGroup = define<{ taskId: string; leaseId?: string }>(
  "ReleaseGroup",
  releaseGroupLua,
)(z.int());

export const releaseAll = define<object>("ReleaseAll", releaseAllLua)(list(z.string()));

/** Long enough for most builds, which come between a group's allocation and its first session. */
const DOUBT_MS = 300_000;

const sweepGroups = define<{ doubtMs: number }>("ListGroups", listGroupsLua)(list(Group));

export const listGroups = (database: Database): Promise<Group[]> =>
  sweepGroups(database, { doubtMs: DOUBT_MS });

export const claimSlot = define<
  ClaimRequest & {
    leaseId: string;
    isLastTry: boolean;
    demand: string;
    label: string;
    ttlMs: number;
    maxLifeMs: number;
  }
>(
  "ClaimSlot",
  claimSlotLua,
)(
  z.discriminatedUnion("state", [
    z.object({ state: z.literal("granted"), seat: Seat, terms: Terms }),
    z.object({ state: z.literal("none") }),
    z.object({ state: z.literal("settling") }),
    z.object({ state: z.literal("ended"), error: WireError }),
  ]),
);

export const returnClaim = define<{ leaseId: string }>("ReturnClaim", returnClaimLua)(z.boolean());
