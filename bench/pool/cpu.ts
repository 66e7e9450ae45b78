import { readFileSync } from "node:fs";

/** Linux counts in hundredths of a second. */
const MS_PER_TICK = 10;

/** The CPU time that a process has used, or undefined once it has exited. */
function cpuMs(pid: number): number | undefined {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1]?.split(" ") ?? [];
    return (Number(fields[11]) + Number(fields[12])) * MS_PER_TICK;
  } catch {
    return undefined;
  }
}

/** Samples it every 100 ms. The function returned stops, and gives the samples. */
export function watchCpu(pid: number): () => { atMs: number; usedMs: number }[] {
  const samples: { atMs: number; usedMs: number }[] = [];
  const sample = (): void => {
    const usedMs = cpuMs(pid);
    if (usedMs !== undefined) samples.push({ atMs: performance.now(), usedMs });
  };
  sample();
  const timer = setInterval(sample, 100).unref();
  return () => {
    clearInterval(timer);
    return samples;
  };
}
