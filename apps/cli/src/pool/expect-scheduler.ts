import { hasCause, SlotpoolError } from "@slotpool/protocol";

/** For a call that every scheduler answers. A node manager, one port on, has no such route. */
export function expectScheduler<T>(url: string, call: Promise<T>): Promise<T> {
  return call.catch((error: unknown) => {
    if (!hasCause(error, "not_found")) throw error;
    throw new SlotpoolError(
      "invalid_config",
      `${url} is not a scheduler; it may be a node manager. Give the scheduler's address, whose ` +
        "port is 8000 by default.",
    );
  });
}
