import { SlotpoolError } from "@slotpool/protocol";

/** Of the engine's `/info`. */
export interface FeatureInfo {
  Runtimes?: Record<string, unknown>;
  MemoryLimit?: boolean;
  PidsLimit?: boolean;
  CpuCfsQuota?: boolean;
  CPUSet?: boolean;
  Driver?: string;
  DriverStatus?: [string, string][] | null;
}

/** What an engine can do. A rootless one often lacks the cgroup controllers for some limits. */
export interface Features {
  runtimes: string[];
  limits: Record<keyof typeof WITHOUT, boolean>;
  /** That takes a mount option too, of which the engine tells only by refusing a quota. */
  mayHaveDiskQuotas: boolean;
}

const WITHOUT = {
  memory: "The engine cannot limit memory, so one sandbox can take all of its host's.",
  pids: "The engine cannot limit processes, so a fork bomb reaches its host.",
  cpus: "The engine cannot limit CPU time.",
  cores: "The engine cannot keep a sandbox to some cores, so nproc there counts its host's.",
};

export function featuresOf(info: FeatureInfo): Features {
  const limits = {
    memory: info.MemoryLimit === true,
    pids: info.PidsLimit === true,
    cpus: info.CpuCfsQuota === true,
    cores: info.CPUSet === true,
  };
  const backing = new Map(info.DriverStatus).get("Backing Filesystem");
  const mayHaveDiskQuotas = info.Driver === "overlay2" && backing === "xfs";
  return { runtimes: Object.keys(info.Runtimes ?? {}), limits, mayHaveDiskQuotas };
}

/** A sentence for each limit that the engine cannot set. */
export function missingLimits({ limits }: Features): string[] {
  const names = Object.keys(WITHOUT) as (keyof typeof WITHOUT)[];
  return names.filter((name) => !limits[name]).map((name) => WITHOUT[name]);
}

export function assertRuntime({ runtimes }: Features, runtime: string | undefined): void {
  // From Docker 23 on, a containerd shim needs no entry in the engine's settings.
  if (runtime === undefined || runtimes.includes(runtime) || /^io\.containerd\./.test(runtime)) {
    return;
  }
  throw new SlotpoolError(
    "invalid_config",
    `The Docker engine has no runtime "${runtime}". Add it to daemon.json, or use one of ` +
      `${runtimes.join(", ")}.`,
  );
}
