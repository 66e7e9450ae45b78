import type { Expectation, Prospect, Resources } from "@slotpool/protocol";
import { encodeWants, type Wants, wantsOf } from "../plan/wants.ts";

/** Of the JSON of what is to start. It is kept for each waiter, and sent to nodes every 2 s. */
const MAX_HINT_CHARACTERS = 4096;

/** Something that may start soon, with its keys. */
export interface Hint {
  prospect: Omit<Prospect, "count">;
  wants: Wants;
}

/** A sandbox that is too large to describe is left out, and then its image. */
export function hintFor(
  { image, sandbox, setupMs }: Expectation,
  resources: Resources,
): Hint | undefined {
  const prospect = [sandbox, undefined]
    .map((each) => ({ image, sandbox: each, setupMs, resources }))
    .find((each) => JSON.stringify(each).length <= MAX_HINT_CHARACTERS);
  return prospect && { prospect, wants: wantsOf(prospect) };
}

/** What a waiting lease keeps in Redis. */
export function leaseHintOf(
  expects: Expectation | undefined,
  resources: Resources,
): { expects: string; wants: string } | undefined {
  const hint = expects && hintFor(expects, resources);
  return hint && { expects: JSON.stringify(hint.prospect), wants: encodeWants(hint.wants) };
}
