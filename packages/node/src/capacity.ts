import { Labels, type NodeCapacity, type Resources, SlotpoolError } from "@slotpool/protocol";
import { z } from "zod";
import type { Host } from "./engine/engine.ts";

const MAX_SLOTS = 10_000;
/** Sums of fractions of a CPU are not exact. */
const ROUNDING = 1e-9;

export const Settings = z.object({
  slots: z.int().min(1).max(MAX_SLOTS).optional(),
  cpuOvercommit: z.number().positive().default(4),
  memoryOvercommit: z.number().positive().default(2),
  defaultCpus: z.number().min(0.01).default(1),
  defaultMemoryMiB: z.int().min(6).default(2048),
  pidLimit: z.int().min(32).default(4096),
  diskLimitMiB: z.int().min(1).optional(),
  transferLimitMiB: z.int().min(1).default(32_768),
  warmSlots: z.int().min(0).max(MAX_SLOTS).optional(),
  spareSlots: z.int().min(0).max(MAX_SLOTS).default(0),
  startsAtOnce: z.int().min(1).optional(),
  runtime: z.string().min(1).optional(),
  labels: Labels.optional(),
});
export type Settings = z.infer<typeof Settings>;

/** The limits of a sandbox that states none, cut down to a host that is smaller than that. */
export function defaultLimits(host: Omit<Host, "nowMs">, settings: Settings): Required<Resources> {
  return {
    cpus: Math.min(settings.defaultCpus, host.cpus),
    memoryMiB: Math.min(settings.defaultMemoryMiB, host.memoryMiB),
  };
}

export function capacityOf(host: Omit<Host, "nowMs">, settings: Settings): NodeCapacity {
  const { cpus, memoryMiB, architecture } = host;
  const { cpuOvercommit, memoryOvercommit, labels, warmSlots } = settings;
  const each = defaultLimits(host, settings);
  const fitting = Math.min(
    (cpus * cpuOvercommit) / each.cpus,
    (memoryMiB * memoryOvercommit) / each.memoryMiB,
  );
  const slots = settings.slots ?? Math.min(MAX_SLOTS, Math.max(1, Math.floor(fitting + ROUNDING)));
  return {
    slots,
    cpus,
    memoryMiB,
    cpuOvercommit,
    memoryOvercommit,
    architecture,
    labels,
    warmSlots,
  };
}

/** More starts at once would only take CPU from the sandboxes that run. */
export function startsAtOnce(host: Pick<Host, "cpus">, settings: Settings): number {
  return settings.startsAtOnce ?? Math.min(16, Math.max(4, host.cpus));
}

/** Which limit these sandboxes, taken together, would go over. */
export function limitExceeded(
  capacity: NodeCapacity,
  sandboxes: readonly Resources[],
): string | undefined {
  if (sandboxes.length > capacity.slots) return `slots (${capacity.slots})`;
  const total = (key: keyof Resources): number =>
    sandboxes.reduce((sum, resources) => sum + (resources[key] ?? 0), 0);
  if (total("cpus") > capacity.cpus * capacity.cpuOvercommit + ROUNDING) {
    return `CPUs (${capacity.cpus}, overcommitted ${capacity.cpuOvercommit} times)`;
  }
  if (total("memoryMiB") > capacity.memoryMiB * capacity.memoryOvercommit) {
    return `memory (${capacity.memoryMiB} MiB, overcommitted ${capacity.memoryOvercommit} times)`;
  }
  return undefined;
}

/** Throws `never_fits` unless an empty node could run `count` such sandboxes at once. */
export function assertFits(capacity: NodeCapacity, resources: Resources, count: number): void {
  const refuse = (what: string): never => {
    throw new SlotpoolError("never_fits", `${what}. Ask for less, or use a larger node.`);
  };
  const { cpus = 0, memoryMiB = 0 } = resources;
  if (cpus > capacity.cpus) {
    refuse(`A sandbox of ${cpus} CPUs cannot run on a host with ${capacity.cpus} CPUs`);
  }
  if (memoryMiB > capacity.memoryMiB) {
    refuse(
      `A sandbox of ${memoryMiB} MiB cannot run on a host with ${capacity.memoryMiB} MiB of memory`,
    );
  }
  const limit = limitExceeded(capacity, Array(count).fill(resources));
  if (limit) refuse(`A lease of ${count} such slots needs more than the node's ${limit}`);
}
