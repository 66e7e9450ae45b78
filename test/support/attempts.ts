import type { Attempt, Cause, Claim, HeldLease, RunRequest } from "@slotpool/protocol";
import { newClaim, outcomeOf, type Rig, shortTask } from "./scheduler.ts";

export const runOf = (rollouts: number, maxAttempts = 3): RunRequest => ({
  config: { agent: { kind: "noop" }, maxAttempts },
  groups: [{ task: shortTask("t"), rollouts }],
});

/** Reports for one node of two slots and for one runner. */
export async function report(rig: Rig, capacity = 8): Promise<void> {
  await rig.report("n1");
  await rig.client.reportRunner({ runnerId: "r1", capacity, leaseIds: [] });
}

export interface Claimed extends Attempt {
  id: string;
  claim: Claim;
  held: HeldLease;
}

/** Does what a runner does with the next job whose attempt has not ended. */
export async function claimJob(rig: Rig): Promise<Claimed> {
  const [id, claim] = [await rig.nextJob(), newClaim()];
  const attempt = await rig.client.claimAttempt(id, claim).catch((error) => {
    if (error.code !== "lease_ended") throw error;
  });
  if (!attempt) return claimJob(rig);
  const held = { grants: [attempt.grant], attempt: { ...attempt.receipt, ...claim } };
  return { ...attempt, id, claim, held };
}

export async function claimNext(rig: Rig): Promise<Claimed> {
  await report(rig);
  return claimJob(rig);
}

export async function finish(rig: Rig, { id, claim }: Claimed, end: number | Cause): Promise<void> {
  // Twice, as when the reply is lost.
  await rig.client.finishAttempt(id, outcomeOf(claim, end));
  await rig.client.finishAttempt(id, outcomeOf(claim, end));
}

export async function finishNext(rig: Rig, end: number | Cause): Promise<void> {
  await finish(rig, await claimNext(rig), end);
}
