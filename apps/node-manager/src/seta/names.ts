import { SlotpoolError } from "@slotpool/protocol";

/** A name that is one visible entry of a folder, and so cannot lead out of it. */
export function checkName(name: string, field: string): string {
  if (/^[^./\\\p{Cc}][^/\\\p{Cc}]*$/u.test(name) && Buffer.byteLength(name) <= 255) return name;
  throw new SlotpoolError(
    "invalid_request",
    `${JSON.stringify(name.slice(0, 300))} cannot be a ${field}. Use one line of at most 255 ` +
      "bytes, with no slash and no dot in front.",
  );
}

/** The name that SETA gives a session's Compose project. */
export const projectOf = (sessionId: string): string =>
  sessionId.toLowerCase().replace(/[_.]/g, "-");

/** SETA's client names a session `<task>_t<i>_<6 hex>`, with the task as it is in the group's id. */
export function taskNamesOf(sessionId: string, taskName: string): string[] {
  const inId = /^(.+)_t\d+_[0-9a-f]{6}$/.exec(sessionId)?.[1];
  return inId === undefined ? [taskName] : [taskName, inId];
}
