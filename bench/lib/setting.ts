import { execFileSync } from "node:child_process";
import { availableParallelism, cpus, release, totalmem } from "node:os";

/** The hardware, and the versions of what every row uses. */
export function describeMachine(): Record<string, string> {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  const redis = execFileSync("redis-server", ["--version"], { encoding: "utf8" });
  return {
    Hardware: `${availableParallelism()} cores of ${cpus()[0]?.model ?? "unknown make"}, ${memory}`,
    Linux: release(),
    Node: process.versions.node,
    Redis: /v=(\S+)/.exec(redis)?.[1] ?? redis.trim(),
  };
}
