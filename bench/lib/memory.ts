import { readFileSync } from "node:fs";

/** A process's resident memory in MB of a million bytes, or undefined once it has exited. */
export function residentMb(pid: number): number | undefined {
  try {
    const kib = /^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
    return kib === undefined ? undefined : (Number(kib) * 1024) / 1e6;
  } catch {
    return undefined;
  }
}

/** Samples a process's resident memory. The function returned stops, and gives the samples in MB. */
export function watchMemory(pid: number, intervalMs = 100): () => number[] {
  const samples: number[] = [];
  const sample = (): void => {
    const mb = residentMb(pid);
    if (mb !== undefined) samples.push(mb);
  };
  sample();
  const timer = setInterval(sample, intervalMs).unref();
  return () => {
    clearInterval(timer);
    sample();
    return samples;
  };
}
