import { SlotpoolError } from "@slotpool/protocol";
import { openFolderStore } from "./folder-store.ts";
import type { Store } from "./store.ts";

/** Opens the store in a folder. */
export async function openStore(location: string): Promise<Store & { close(): void }> {
  if (location === "" || /^[a-z][a-z0-9+.-]*:\/\//i.test(location)) {
    throw new SlotpoolError("invalid_config", "The store must be a folder.");
  }
  return { ...(await openFolderStore(location)), close: () => {} };
}
