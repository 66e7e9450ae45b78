import { createHash } from "node:crypto";
import { type BlobSink, type Digest, SlotpoolError, type Task } from "@slotpool/protocol";
import type { TaskSource } from "@slotpool/tasks";

/** Changes when the task does, wherever its folder is. Resources are the config's to override. */
export function taskDigest({ resources: _, ...task }: Task): Digest {
  const sorted = (_key: string, value: unknown): unknown =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return createHash("sha256").update(JSON.stringify(task, sorted)).digest("hex");
}

const hashingSink: BlobSink = {
  async put(bytes) {
    const hash = createHash("sha256");
    for await (const chunk of bytes) hash.update(chunk);
    return hash.digest("hex");
  },
};

/** By name. A task that cannot be packed is left out: it fails when its turn comes. */
export async function digestTasks(sources: readonly TaskSource[]): Promise<Map<string, Digest>> {
  const digests = new Map<string, Digest>();
  for (const source of sources) {
    try {
      digests.set(source.name, taskDigest(await source.pack(hashingSink)));
    } catch (error) {
      if (!(error instanceof SlotpoolError)) throw error;
    }
  }
  return digests;
}
