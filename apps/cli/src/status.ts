import { SchedulerClient } from "@slotpool/client";
import { apiKeyFrom, type PoolStatus } from "@slotpool/protocol";
import { Command } from "commander";
import { schedulerOption } from "./options.ts";

export function statusCommand(): Command {
  return new Command("status")
    .description("show a pool's nodes, runners and waiting line")
    .addOption(schedulerOption())
    .option("--json", "print JSON")
    .action(async ({ scheduler, json }: { scheduler: string; json?: boolean }) => {
      const apiKey = apiKeyFrom(process.env);
      const status = await new SchedulerClient({ url: scheduler, apiKey, patienceMs: 0 }).status();
      console.log(json ? JSON.stringify(status, null, 2) : describe(status));
    });
}

function describe({ nodes, runners, waiting }: PoolStatus): string {
  return [
    `Nodes: ${nodes.length}`,
    ...nodes.map(
      ({ nodeId, url, freeSlots, capacity, problem }) =>
        `  ${nodeId}  ${url}  ${freeSlots} of ${capacity.slots} slots free  ${problem ?? "well"}`,
    ),
    `Runners: ${runners.length}`,
    ...runners.map(({ runnerId, busy, capacity }) => `  ${runnerId}  ${busy} of ${capacity} busy`),
    `Waiting: ${waiting}`,
  ].join("\n");
}
