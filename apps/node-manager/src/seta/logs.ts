import { toWireError } from "@slotpool/protocol";

/** A failure as the `logs` of a reply. */
export function logsOf(error: unknown): string {
  const { message, log } = toWireError(error);
  return log ? `${message}\n${log}` : message;
}
