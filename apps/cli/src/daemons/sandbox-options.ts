// The flags that set a node's capacity, and what its sandboxes get.
import type { NodeOptions } from "@slotpool/node";
import { Labels } from "@slotpool/protocol";
import type { Command } from "commander";
import { pairs, positiveNumber, setting, wholeNumber } from "../options.ts";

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
