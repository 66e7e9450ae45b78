import {
  type Cause,
  Failure,
  type HeldLease,
  RenewalReply,
  RunPolicy,
  RunStatus,
  type SlotGrant,
  WireError,
} from "@slotpool/protocol";
import { z } from "zod";
import { Seat, Terms } from "../plan/demand.ts";
import type { Amounts, Placement } from "../plan/placement.ts";
import addEndedRuns from "./lua/add-ended-runs.lua?raw";
import admitRun from "./lua/admit-run.lua?raw";
import askLease from "./lua/ask-lease.lua?raw";
import beginEpoch from "./lua/begin-epoch.lua?raw";
import cancelRollouts from "./lua/cancel-rollouts.lua?raw";
import cancelRun from "./lua/cancel-run.lua?raw";
import claimAttempt from "./lua/claim-attempt.lua?raw";
import createRun from "./lua/create-run.lua?raw";
import drainNode from "./lua/drain-node.lua?raw";
import drainOutbox from "./lua/drain-outbox.lua?raw";
import dropAnnouncement from "./lua/drop-announcement.lua?raw";
import dropRuns from "./lua/drop-runs.lua?raw";
import findIdleRuns from "./lua/find-idle-runs.lua?raw";
import followRun from "./lua/follow-run.lua?raw";
import grantAttempt from "./lua/grant-attempt.lua?raw";
import grantLease from "./lua/grant-lease.lua?raw";
import listRuns from "./lua/list-runs.lua?raw";
import openEpoch from "./lua/open-epoch.lua?raw";
import putAnnouncement from "./lua/put-announcement.lua?raw";
import readFailedTicket from "./lua/read-failed-ticket.lua?raw";
import readLine from "./lua/read-line.lua?raw";
import readPool from "./lua/read-pool.lua?raw";
import readUpcoming from "./lua/read-upcoming.lua?raw";
import reclaimLeases from "./lua/reclaim-leases.lua?raw";
import recordResults from "./lua/record-results.lua?raw";
import refuseEntries from "./lua/refuse-entries.lua?raw";
import releaseLease from "./lua/release-lease.lua?raw";
import renewLeases from "./lua/renew-leases.lua?raw";
import reportNode from "./lua/report-node.lua?raw";
import reportRunner from "./lua/report-runner.lua?raw";
import returnAttempt from "./lua/return-attempt.lua?raw";
import setPolicy from "./lua/set-policy.lua?raw";
import takeTurn from "./lua/take-turn.lua?raw";
import tick from "./lua/tick.lua?raw";
import { list, type Script, script } from "./script.ts";

export { list, type Script, script };

/** Redis keeps numbers as text, and a count of zero not at all. */
const stored = z.coerce.number().default(0);

const NodeRecord = z.object({
  nodeId: z.string(),
  /** These four come only when they may have changed. */
  url: z.string().optional(),
  capacity: z.string().optional(),
  images: z.string().optional(),
  warm: z.string().optional(),
  problem: z.string().optional(),
  isDrained: z.boolean(),
  seenAtMs: stored,
  starting: stored,
  usedSlots: stored,
  usedMilliCpus: stored,
  usedMemoryMiB: stored,
});
export type NodeRecord = z.infer<typeof NodeRecord>;

const RunRecord = RunStatus.omit({ waiting: true, waitReason: true }).extend({
  endedAtMs: z.number().optional(),
  abandonAfterMs: z.number().optional(),
  waitingDemand: z.string().optional(),
});
export type RunRecord = z.infer<typeof RunRecord>;

/** All that Redis needs of a run that has ended. */
export const RunSummary = RunStatus.pick({
  id: true,
  name: true,
  tenant: true,
  priority: true,
  state: true,
  createdAtMs: true,
  total: true,
  stopReason: true,
}).extend({ endedAtMs: z.number() });
export type RunSummary = z.infer<typeof RunSummary>;

const Stop = z.object({ stop: list(RenewalReply.shape.stop.element), unknown: list(z.string()) });
const PolicyText = z.preprocess((text) => JSON.parse(String(text)), RunPolicy);
const Entry = z.object({
  id: z.string(),
  arrivedUs: stored,
  next: stored,
  stop: z.coerce.number().default(1),
  isAvoiding: z.boolean().optional(),
  wants: z.string().optional(),
});
const LaneRecord = z.object({ id: z.string(), entries: list(Entry), isCut: z.boolean() });
export type LaneRecord = z.infer<typeof LaneRecord>;

const Granted = z.object({ state: z.literal("granted"), seats: list(Seat), terms: Terms });
export type Granted = z.infer<typeof Granted>;

interface LeaseTerms {
  leaseId: string;
  demand: string;
  ttlMs: number;
  maxLifeMs: number;
}

/** Each file's header gives its contract. All are safe to repeat. */
export const SCRIPTS = {
  beginEpoch: script<{ isLoss: boolean; storeId?: string }>(
    beginEpoch,
    "any",
  )(z.object({ epoch: z.string(), isOpen: z.boolean(), liveRunIds: list(z.string()) })),

  openEpoch: script<{ epoch: string; hasLiveRuns: boolean; drainedNodeIds?: string[] }>(
    openEpoch,
    "begun",
  )(z.boolean()),

  takeTurn: script<{ name: string; everyMs: number }>(takeTurn)(z.boolean()),

  tick: script<{ maxStepMs: number; nodeLostMs: number; nodeForgottenMs: number; limit: number }>(
    tick,
  )(z.object({ abandoned: list(z.object({ runId: z.string(), message: z.string() })) })),

  reportNode: script<
    Amounts & {
      nodeId: string;
      url: string;
      capacity: string;
      starting: number;
      problem: string | undefined;
      leaseTtlMs: number;
      images?: string;
      warm?: string;
      holdings: SlotGrant[];
      heldLeaseIds?: string[];
    }
  >(reportNode)(
    z.object({ endedLeaseIds: list(z.string()), wantsHoldings: z.boolean().optional() }),
  ),

  drainNode: script<{ nodeId: string; isDrained: boolean }>(drainNode)(z.boolean()),

  reportRunner: script<{ runnerId: string; capacity: number; leaseIds: string[] }>(reportRunner)(
    Stop.extend({ policies: z.record(z.string(), PolicyText), watched: list(z.string()) }),
  ),

  readPool: script<{ epoch: string | undefined; revision: number; depth: number }>(readPool)(
    z.object({
      epoch: z.string().optional(),
      revision: z.number(),
      isWhole: z.boolean(),
      clockMs: z.number(),
      nowUs: stored,
      nodes: list(NodeRecord),
      lanes: list(LaneRecord),
      tenantSlots: z.record(z.string(), stored),
      runners: list(z.object({ runnerId: z.string(), capacity: z.int(), busy: z.int() })),
      runnerRoom: z.int(),
      waiting: z.int(),
      isSettling: z.boolean(),
      awaitsNodes: z.boolean(),
      hasOutbox: z.boolean(),
      hasFailedTickets: z.boolean(),
    }),
  ),

  readUpcoming: script<{ limit: number; known: Record<string, string> }>(readUpcoming)(
    z.object({
      depth: z.int(),
      lanes: list(LaneRecord),
      expectations: z.record(z.string(), z.string()),
      runs: z.record(z.string(), stored),
      announcements: list(
        z.object({ name: z.string(), putAtUs: z.string(), body: z.string().optional() }),
      ),
    }),
  ),

  putAnnouncement: script<{ name: string; tenant: string; body: string; ttlMs: number }>(
    putAnnouncement,
  )(z.boolean()),

  dropAnnouncement: script<{ name: string }>(dropAnnouncement)(z.boolean()),

  readLine: script<{ limit: number }>(readLine)(
    z.object({
      nowUs: stored,
      waiting: z.int(),
      tenantSlots: z.record(z.string(), stored),
      lanes: list(
        z.object({
          id: z.string(),
          entries: list(
            Entry.omit({ wants: true }).extend({ ownerId: z.string(), label: z.string() }),
          ),
        }),
      ),
    }),
  ),

  askLease: script<
    LeaseTerms & {
      label: string;
      waitTtlMs: number;
      maxWaiting: number;
      expects?: string;
      wants?: string;
      skipsPlace?: boolean;
    }
  >(askLease)(
    z.discriminatedUnion("state", [
      z.object({ state: z.literal("waiting"), place: z.int(), isNew: z.boolean() }),
      Granted,
      z.object({ state: z.literal("ended"), error: WireError }),
      z.object({ state: z.literal("conflict") }),
      z.object({ state: z.literal("busy") }),
    ]),
  ),

  grantLease: script<{
    leaseId: string;
    demand: string;
    placement: Placement;
    quota?: number;
    isAwaited?: boolean;
  }>(grantLease)(z.union([Granted, z.boolean()])),

  grantAttempt: script<
    LeaseTerms & { ticketId: string; rollout: number; placement: Placement; quota?: number }
  >(grantAttempt)(z.boolean()),

  refuseEntries: script<{ demand: string; ids: string[]; message: string; nodeCount?: number }>(
    refuseEntries,
  )(z.boolean()),

  renewLeases: script<{
    leaseIds: string[];
    tenant?: string;
    plainTtlMs?: number;
    plainIds?: string[];
    since?: { epoch: string; clockMs: number };
  }>(renewLeases)(Stop.extend({ plain: list(z.string()), epoch: z.string(), clockMs: z.number() })),

  reclaimLeases: script<{ leases: HeldLease[]; leaseTtlMs: number }>(reclaimLeases)(z.boolean()),

  releaseLease: script<{ leaseId: string; tenant?: string }>(releaseLease)(z.boolean()),

  admitRun: script<{ runId: string; total: number; demands: string[]; maxWaiting: number }>(
    admitRun,
  )(z.boolean()),

  createRun: script<{
    runId: string;
    name: string;
    tenant: string;
    priority: number;
    createdAtMs: number;
    total: number;
    maxAttempts: number;
    abandonAfterMs: number | undefined;
    secrets: string;
    batches: { demand: string; from: number; stop: number }[];
  }>(
    createRun,
    "begun",
  )(z.object({ run: RunRecord, isNew: z.boolean() })),

  followRun: script<{
    runId: string;
    cursor: number;
    epoch?: string;
    limit: number;
    tenant?: string;
    isQuiet?: boolean;
  }>(followRun)(
    z.object({
      run: RunRecord.optional(),
      isForeign: z.boolean().optional(),
      epoch: z.string(),
      from: z.int(),
      rollouts: list(stored),
    }),
  ),

  listRuns: script<{ offset: number; limit: number; tenant?: string }>(listRuns)(
    z.object({ runs: list(RunRecord), total: z.int(), epoch: z.string(), hasHistory: z.boolean() }),
  ),

  addEndedRuns: script<{ runs: RunSummary[]; completesEpoch?: string }>(
    addEndedRuns,
    "begun",
  )(z.boolean()),

  dropRuns: script<{ runIds: string[]; endedBeforeMs?: number }>(dropRuns, "begun")(z.boolean()),

  findIdleRuns: script<{ runIds: string[] }>(findIdleRuns)(z.object({ runIds: list(z.string()) })),

  setPolicy: script<{ runId: string; revision: number; policy: string }>(
    setPolicy,
    "begun",
  )(z.boolean()),

  cancelRollouts: script<{
    runId: string;
    ranges: { from: number; stop: number }[];
    message: string;
  }>(cancelRollouts)(z.boolean()),

  cancelRun: script<{ runId: string; message?: string; code?: Cause }>(
    cancelRun,
    "begun",
  )(z.object({ run: RunRecord.optional() })),

  drainOutbox: script<{ posted: string[]; limit: number }>(drainOutbox)(
    z.object({ leaseIds: list(z.string()) }),
  ),

  claimAttempt: script<{ leaseId: string; runnerId: string; claimId: string; mayBeFirst: boolean }>(
    claimAttempt,
  )(
    z.discriminatedUnion("state", [
      z.object({
        state: z.literal("held"),
        runId: z.string(),
        createdAtMs: z.number(),
        rollout: z.int(),
        demand: z.string(),
        seats: z.tuple([Seat]),
        terms: Terms,
        failures: list(Failure),
        secrets: z.string(),
        policy: PolicyText.optional(),
      }),
      z.object({ state: z.literal("ended"), error: WireError, isSettled: z.boolean() }),
      z.object({ state: z.literal("forgotten") }),
      z.object({ state: z.literal("conflict") }),
    ]),
  ),

  returnAttempt: script<{ leaseId: string; claimId: string; failure?: Failure }>(returnAttempt)(
    z.boolean(),
  ),

  readFailedTicket: script<{ limit: number }>(readFailedTicket)(
    z.object({
      ticket: z
        .object({
          runId: z.string(),
          createdAtMs: z.number(),
          from: z.int(),
          stop: z.int(),
          failure: Failure,
          earlierFailures: list(list(Failure)),
        })
        .optional(),
    }),
  ),

  recordResults: script<{
    runId: string;
    rollouts: number[];
    leaseId?: string;
  }>(
    recordResults,
    "begun",
  )(z.object({ added: z.int(), run: RunRecord.optional() })),
};

export type ScriptName = keyof typeof SCRIPTS;
export type ArgsOf<Name extends ScriptName> = NonNullable<(typeof SCRIPTS)[Name]["args"]>;
export type ReplyOf<Name extends ScriptName> = z.infer<(typeof SCRIPTS)[Name]["reply"]>;
