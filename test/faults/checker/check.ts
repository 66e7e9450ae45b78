// The checker: a pure function of a history, whole or so far.
import type { Entry } from "../history.ts";
import { Facts } from "./facts.ts";
import { lossInOutage, lossWithoutCause } from "./losses.ts";
import { repeatedEffect, silentWait, wrongRefusal } from "./requests.ts";
import { oneResult, spentLimit, tooManyAttempts, wrongNull, wrongReward } from "./results.ts";
import {
  doubleGrant,
  fallingFence,
  leftovers,
  overfullNode,
  sharedSlot,
  staleHolder,
} from "./slots.ts";

type Rule = (facts: Facts) => Iterable<string>;

export interface Violation {
  /** "promise 1" and so on, as in docs/reliability.md, or "suite". */
  of: string;
  rule: string;
  message: string;
}

const RULES: Record<string, Record<string, Rule>> = {
  "promise 1": { doubleGrant, fallingFence, overfullNode, sharedSlot, staleHolder },
  "promise 2": { leftovers },
  "promise 3": { oneResult, tooManyAttempts },
  "promise 4": { wrongReward, wrongNull, lossWithoutCause },
  "promise 5": { repeatedEffect },
  "promise 6": { silentWait, wrongRefusal, spentLimit },
  "promise 7": { lossInOutage },
  suite: { brokenRun, idleFault },
};

export function check(history: readonly Entry[]): Violation[] {
  const facts = new Facts(history);
  return Object.entries(RULES).flatMap(([of, rules]) =>
    Object.entries(rules).flatMap(([rule, find]) =>
      [...find(facts)].map((message) => ({ of, rule, message })),
    ),
  );
}

function* brokenRun(facts: Facts): Iterable<string> {
  for (const { part, status } of facts.all("crash")) yield `${part} exited unasked (${status}).`;
  for (const { message } of facts.all("stuck")) yield message;
}

/** A fault that hits nothing shows nothing. The engines must bear its evidence out. */
function* idleFault(facts: Facts): Iterable<string> {
  for (const { id, name, inFlight, atMs } of facts.faults) {
    const containers = inFlight.flatMap((leaseId) => facts.lease(leaseId).containers);
    if (!containers.some(({ startMs, endMs }) => startMs <= atMs + 1 && endMs >= atMs)) {
      yield `Fault ${id}, ${name}, hit no work in flight.`;
    }
  }
}
