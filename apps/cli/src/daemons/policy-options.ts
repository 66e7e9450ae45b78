// The flags that set a scheduler's policy.
import { Id } from "@slotpool/protocol";
import type { SchedulerOptions } from "@slotpool/scheduler";
import type { Command } from "commander";
import { z } from "zod";
import { durationMs, pairs, setting, wholeNumber } from "../options.ts";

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
