import { existsSync, readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";
import { LABELS } from "./labels.ts";

const HAS_PROC = existsSync("/proc/self/ns/pid");

/** Names the space in which a pid means something: the machine and, on Linux, the pid namespace. */
export function ownerHost(): string {
  return HAS_PROC ? `${hostname()}/${readlinkSync("/proc/self/ns/pid")}` : hostname();
}

/** The start time tells the owner from a later process that was given its pid. */
export function ownerLabels(): Record<string, string> {
  return {
    [LABELS.ownerHost]: ownerHost(),
    [LABELS.ownerProcess]: `${process.pid}/${statusOf(process.pid)?.startTicks ?? ""}`,
  };
}

/** True only if the process that the labels name on this host is certainly gone. */
export function ownerIsDead(labels: Record<string, string>): boolean {
  const [, pid, startTicks] = /^([1-9]\d*)\/(\d*)$/.exec(labels[LABELS.ownerProcess] ?? "") ?? [];
  if (pid === undefined) return false;
  try {
    process.kill(Number(pid), 0);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ESRCH") return true;
  }
  const status = statusOf(Number(pid));
  return status !== undefined && (status.state === "Z" || status.startTicks !== startTicks);
}

function statusOf(pid: number): { state?: string; startTicks?: string } | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return { state: fields[0], startTicks: fields[19] };
  } catch {
    return undefined;
  }
}
