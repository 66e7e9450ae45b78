import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { LocalPool, openNode } from "@slotpool/node";
import { openFolderStore } from "@slotpool/store";
import { counted } from "../../terminal/words.ts";
import type { Backend } from "./backend.ts";
import { type Leasing, runLeased } from "./leased-rollouts.ts";

export async function openDocker(): Promise<Backend> {
  const storeFolder = await mkdtemp(join(tmpdir(), "slotpool-eval-"));
  const removeStore = (): Promise<void> => rm(storeFolder, { recursive: true, force: true });
  try {
    const store = await openFolderStore(storeFolder);
    const blobs: Leasing["blobs"] = {
      open: (digest, signal) => store.blobs.open(digest, signal),
      put: (bytes) => store.blobs.put(bytes),
    };
    const node = await openNode({ blobs });
    const pool = new LocalPool(node);
    const { slots } = node.state().capacity;
    return {
      description: `the local Docker engine (${counted(slots, "slot")})`,
      run: (work, session) => runLeased({ pool, blobs, slots }, work, session),
      async close(): Promise<void> {
        await pool.close();
        await node.close().finally(removeStore);
      },
    };
  } catch (error) {
    await removeStore();
    throw error;
  }
}
