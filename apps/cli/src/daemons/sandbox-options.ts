// The flags that set a node's capacity, and what its sandboxes get.
import type { NodeOptions } from "@slotpool/node";
import { Labels, SlotpoolError } from "@slotpool/protocol";
import { Command } from "commander";
import { pairs, positiveNumber, setting, wholeNumber } from "../options.ts";
import { addImageOptions, type ImageFlags, imagesOf } from "./image-options.ts";
import { addNetworkOptions, type NetworkFlags, networkOf } from "./network-options.ts";
import { addToolkitOptions, type ToolkitFlags } from "./toolkit-options.ts";

export type CapacityFlags = Pick<
  NodeOptions,
  | "slots"
  | "cpuOvercommit"
  | "memoryOvercommit"
  | "defaultCpus"
  | "pidLimit"
  | "warmSlots"
  | "spareSlots"
  | "startsAtOnce"
  | "runtime"
> &
  NetworkFlags &
  ToolkitFlags &
  ImageFlags & {
    defaultMemoryMib?: number;
    diskLimitMib?: number;
    transferLimitMib?: number;
    allowPrivilege?: string[];
    label?: Record<string, string>;
  };

export function addCapacityOptions(command: Command): Command {
  const flags: [string, string, (text: string) => number][] = [
    ["--slots <n>", "sandboxes at once (default: what fits)", wholeNumber(1, 10_000)],
    ["--cpu-overcommit <factor>", "CPUs to promise for each real one", positiveNumber],
    ["--memory-overcommit <factor>", "memory to promise for each real byte", positiveNumber],
    ["--default-cpus <n>", "the CPU limit of a task that states none", positiveNumber],
    ["--default-memory-mib <n>", "its memory limit, likewise", wholeNumber(6, 2 ** 31)],
    ["--pid-limit <n>", "processes and threads in one sandbox", wholeNumber(32, 2 ** 22)],
    ["--disk-limit-mib <n>", "the most disk for one sandbox", wholeNumber(1, 2 ** 31)],
    ["--transfer-limit-mib <n>", "the most in one upload or download", wholeNumber(1, 2 ** 31)],
    ["--warm-slots <n>", "sandboxes to start ahead (default: what fits)", wholeNumber(0, 10_000)],
    ["--spare-slots <n>", "extra room to warm in when full (default: 0)", wholeNumber(0, 10_000)],
    ["--starts-at-once <n>", "(default: 4 to 16, by the host's CPUs)", wholeNumber(1, 10_000)],
  ];
  for (const [flag, description, parse] of flags) {
    command.addOption(setting(flag, description).argParser(parse));
  }
  const privilege =
    "what tasks may ask for: privileged, capability:NAME, mount:/PATH, mount-ro:/PATH, " +
    "device:/PATH or namespace:NAME; repeatable";
  command.addOption(setting("--runtime <name>", "the OCI runtime of sandboxes, such as runsc"));
  // A variable cannot be repeated, so commas join entries too.
  command.addOption(
    setting("--allow-privilege <grant>", privilege).argParser((text, earlier: string[] = []) =>
      earlier.concat(text.split(",")),
    ),
  );
  addToolkitOptions(addImageOptions(addNetworkOptions(command)));
  return command.addOption(
    setting("--label <key=value>", "a label that work can require; repeatable").argParser(
      pairs(Labels, "KEY=VALUE, such as disk=nvme"),
    ),
  );
}

export function capacityOf(
  flags: CapacityFlags,
): Omit<NodeOptions, "blobs" | "exchange" | "logger"> {
  const { slots, cpuOvercommit, memoryOvercommit, defaultCpus, pidLimit } = flags;
  const { warmSlots, spareSlots, startsAtOnce, runtime } = flags;
  return {
    slots,
    cpuOvercommit,
    memoryOvercommit,
    defaultCpus,
    pidLimit,
    warmSlots,
    spareSlots,
    startsAtOnce,
    runtime,
    defaultMemoryMiB: flags.defaultMemoryMib,
    diskLimitMiB: flags.diskLimitMib,
    transferLimitMiB: flags.transferLimitMib,
    allowPrivileges: flags.allowPrivilege,
    allowAgentPackages: flags.allowAgentPackage,
    labels: flags.label,
    network: networkOf(flags),
    ...imagesOf(flags),
  };
}

/** For a node inside another command, which takes the variables of `slotpool node` but no flags. */
export function capacityFromVariables(): ReturnType<typeof capacityOf> {
  const command = addCapacityOptions(new Command()).configureOutput({ outputError: () => {} });
  command.exitOverride(({ message }) => {
    throw new SlotpoolError("invalid_config", message.replace(/^error: /, ""));
  });
  return capacityOf(command.parse([], { from: "user" }).opts<CapacityFlags>());
}
