// The flags that several daemon commands share.
import { homedir } from "node:os";
import { join } from "node:path";
import type { NodeOptions } from "@slotpool/node";
import { Id, Labels } from "@slotpool/protocol";
import type { SchedulerOptions } from "@slotpool/scheduler";
import { type ListenAddress, parseListenAddress } from "@slotpool/service";
import type { Command, Option } from "commander";
import { z } from "zod";
import { durationMs, pairs, positiveNumber, setting, wholeNumber } from "../options.ts";

export const KEY_HELP =
  "\nThe pool's key is read from SLOTPOOL_API_KEY, never from a flag, which other users could see." +
  "\nWithout it the development key is used, on loopback only.";

/** Outlasts a rollout that uses up every default time limit, which is 25 minutes. */
const DEFAULT_DRAIN_TIMEOUT_MS = 1_800_000;

export function listenOption(port: number): Option {
  const address: ListenAddress = { host: "127.0.0.1", port };
  return setting("--listen <host:port>", "where to listen")
    .argParser(parseListenAddress)
    .default(address, `127.0.0.1:${port}`);
}

export function dataDirOption(subfolder: string, description: string): Option {
  const dataHome = process.env.XDG_DATA_HOME || join(homedir(), ".local/share");
  return setting("--data-dir <dir>", description).default(join(dataHome, "slotpool", subfolder));
}

export function redisOption(): Option {
  return setting(
    "--redis <url>",
    "redis://, rediss://, redis+sentinel:// or the path of a unix socket",
  );
}

export function logLevelOption(level: string): Option {
  return setting("--log-level <level>", "the least that is logged")
    .choices(["debug", "info", "warn", "error", "silent"])
    .default(level);
}

export function drainTimeoutOption(): Option {
  return setting("--drain-timeout <duration>", "the longest that SIGTERM waits for work in hand")
    .argParser(durationMs("0s", "7d"))
    .default(DEFAULT_DRAIN_TIMEOUT_MS, "30m");
}

export interface PolicyFlags {
  store?: string;
  leaseTtlMs?: number;
  quota?: Record<string, number>;
  /** In milliseconds. */
  retention?: number;
  maxWaiting?: number;
}

/** What every scheduler of a pool must agree on. */
export function addPolicyOptions(command: Command): Command {
  const slots = z
    .string()
    .regex(/^\d{1,9}$/)
    .transform(Number);
  const quotas = z.record(z.union([Id, z.literal("*")]), slots);
  const options = [
    setting("--store <url>", "a folder or s3://bucket/prefix for blobs and results"),
    setting("--lease-ttl-ms <ms>", "how long a lease outlives its last renewal").argParser(
      wholeNumber(1000, 86_400_000),
    ),
    setting(
      "--quota <tenant=slots>",
      "the most that a tenant holds, * being any other; repeatable",
    ).argParser(pairs(quotas, "TENANT=SLOTS, such as team-a=64 or '*=16'")),
    setting("--retention <duration>", "how long a finished run is kept").argParser(
      durationMs("1s", "36500d"),
    ),
    setting("--max-waiting <n>", "the most leases and rollouts in the line").argParser(
      wholeNumber(1, 1_000_000_000),
    ),
  ];
  for (const option of options) command.addOption(option);
  return command;
}

export function policyOf(flags: PolicyFlags): Partial<SchedulerOptions> {
  const { store, leaseTtlMs, quota, retention, maxWaiting } = flags;
  return {
    storeUrl: store || undefined,
    leaseTtlMs,
    quotas: quota,
    retentionMs: retention,
    maxWaiting,
  };
}

export type CapacityFlags = Pick<
  NodeOptions,
  "slots" | "cpuOvercommit" | "memoryOvercommit" | "defaultCpus" | "pidLimit"
> & { defaultMemoryMib?: number; label?: Record<string, string> };

export function addCapacityOptions(command: Command): Command {
  const flags: [string, string, (text: string) => number][] = [
    ["--slots <n>", "sandboxes at once (default: what fits)", wholeNumber(1, 10_000)],
    ["--cpu-overcommit <factor>", "CPUs to promise for each real one", positiveNumber],
    ["--memory-overcommit <factor>", "memory to promise for each real byte", positiveNumber],
    ["--default-cpus <n>", "the CPU limit of a task that states none", positiveNumber],
    ["--default-memory-mib <n>", "its memory limit, likewise", wholeNumber(6, 2 ** 31)],
    ["--pid-limit <n>", "processes and threads in one sandbox", wholeNumber(16, 2 ** 22)],
  ];
  for (const [flag, description, parse] of flags) {
    command.addOption(setting(flag, description).argParser(parse));
  }
  return command.addOption(
    setting("--label <key=value>", "a label that work can require; repeatable").argParser(
      pairs(Labels, "KEY=VALUE, such as disk=nvme"),
    ),
  );
}

export function capacityOf(flags: CapacityFlags): Omit<NodeOptions, "blobs" | "logger"> {
  const { slots, cpuOvercommit, memoryOvercommit, defaultCpus, pidLimit } = flags;
  const renamed = { defaultMemoryMiB: flags.defaultMemoryMib, labels: flags.label };
  return { slots, cpuOvercommit, memoryOvercommit, defaultCpus, pidLimit, ...renamed };
}
