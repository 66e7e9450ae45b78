import { randomUUID } from "node:crypto";
import { SlotpoolError } from "@slotpool/protocol";
import type { Records } from "@slotpool/store";

const KEY = "pool/store-id.json";

/** Names a store, wherever it is moved, so that Redis can tell it from any other. */
export async function storeIdOf(records: Records): Promise<string> {
  // Read first, since a store on a full disk must open.
  if ((await records.read(KEY)) === undefined) {
    await records.create(KEY, JSON.stringify({ version: 1, id: randomUUID() }));
  }
  const id = /"id":"([\w-]+)"/.exec((await records.read(KEY)) ?? "")?.[1];
  if (id) return id;
  throw new SlotpoolError(
    "store_failed",
    `The store's record ${KEY} is damaged. Restore it; or stop the pool's schedulers, remove it ` +
      "and flush the Redis database.",
  );
}

/** Throws unless the store works, which tells an outage from a fault of one record. */
export async function checkStoreWorks(records: Records): Promise<void> {
  if ((await records.read(KEY)) !== undefined) return;
  throw new SlotpoolError("store_failed", `The store has lost ${KEY}. Check that it is mounted.`);
}
