// The rules about repeating, waiting and refusing.
import type { Facts } from "./facts.ts";

export function* repeatedEffect(facts: Facts): Iterable<string> {
  for (const { of, id, effects, sinceMs, atMs } of facts.all("repeat")) {
    const count = of === "command" ? effects.length : new Set(effects).size;
    // A grant that Redis loses before any node has seen it is known nowhere, and is made anew.
    const mayBeLost =
      of === "lease" &&
      facts
        .faultsDuring(sinceMs, atMs)
        .some((fault) => fault.scope === "redis" && !hadSandbox(facts, id, fault.atMs));
    if (count > 1 && !mayBeLost) {
      yield `The ${of} ${id} took effect ${count} times: ${effects.join("; ")}`;
    }
  }
}

function hadSandbox(facts: Facts, leaseId: string, atMs: number): boolean {
  return facts.lease(leaseId).containers.some(({ startMs }) => startMs < atMs);
}

export function* silentWait(facts: Facts): Iterable<string> {
  for (const { id, reason, place = 1 } of facts.all("wait")) {
    if (!reason || place < 1) yield `${id} waited without being told why, or in which place.`;
  }
}

export function* wrongRefusal(facts: Facts): Iterable<string> {
  for (const { id, fits, error } of facts.all("answer")) {
    if (fits && error) yield `${id} could have waited, and was refused: ${error.message}`;
    if (!fits && !(error?.code === "never_fits" && /\d+ slots/.test(error.message))) {
      yield `${id} can never fit, and was not refused at once with the limit.`;
    }
  }
}
