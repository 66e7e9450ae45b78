import type { NetworkMode } from "@slotpool/protocol";
import { limitOf, type NodeView } from "../../apps/scheduler/src/plan/placement.ts";

interface Differences {
  slots?: number;
  cpuOvercommit?: number;
  used?: number;
  usedMemoryMiB?: number;
  starting?: number;
  problem?: string;
  architecture?: string;
  labels?: Record<string, string>;
  networks?: NetworkMode[];
  warmSlots?: number;
  images?: string[];
  warm?: Record<string, number>;
}

/** A node as the scheduler's plans see it: by default idle, with 4 slots, 4 CPUs and 4 GiB. */
export function nodeView(nodeId: string, differences: Differences = {}): NodeView {
  const {
    slots = 4,
    cpuOvercommit = 1,
    used = 0,
    usedMemoryMiB = 0,
    starting = 0,
    problem = null,
    architecture = "amd64",
    labels,
  } = differences;
  const capacity = {
    slots,
    cpus: 4,
    memoryMiB: 4096,
    cpuOvercommit,
    memoryOvercommit: 1,
    architecture,
    labels,
    networks: differences.networks ?? ["public"],
    warmSlots: differences.warmSlots,
  };
  return {
    nodeId,
    capacity,
    problem,
    starting,
    images: new Set(differences.images),
    warm: new Map(Object.entries(differences.warm ?? {})),
    limit: limitOf(capacity),
    used: { slots: used, milliCpus: 0, memoryMiB: usedMemoryMiB },
  };
}
