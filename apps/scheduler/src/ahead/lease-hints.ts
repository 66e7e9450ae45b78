import type { Expectation, Resources } from "@slotpool/protocol";
import { leaseHintOf } from "./hints.ts";

const MAX_REMEMBERED = 1024;
const MAX_CHARACTERS = 4096;

const recent = new Map<string, ReturnType<typeof leaseHintOf>>();

/** As `leaseHintOf`. A group's leases expect the same, and so does each poll of a waiter. */
export function recentLeaseHint(
  expects: Expectation | undefined,
  resources: Resources,
): ReturnType<typeof leaseHintOf> {
  if (!expects) return undefined;
  const text = JSON.stringify([expects, resources]);
  let hint = recent.get(text);
  if (hint) return hint;
  hint = leaseHintOf(expects, resources);
  if (recent.size >= MAX_REMEMBERED) recent.clear();
  if (text.length <= MAX_CHARACTERS) recent.set(text, hint);
  return hint;
}
