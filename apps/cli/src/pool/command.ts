// What the commands that talk to a running pool share.
import { SchedulerClient } from "@slotpool/client";
import { apiKeyFrom, type PoolStatus } from "@slotpool/protocol";
import { Command } from "commander";
import { schedulerOption } from "../options.ts";
import { expectScheduler } from "./expect-scheduler.ts";

/** Time to try each of several schedulers, yet a wrong address is reported and not waited out. */
const FIRST_PATIENCE_MS = 2000;

export interface PoolFlags {
  scheduler: string;
  json?: boolean;
}

export function poolCommand(name: string, description: string): Command {
  return new Command(name)
    .description(description)
    .addOption(schedulerOption())
    .option("--json", "print JSON");
}

export function clientOf(
  { scheduler }: PoolFlags,
  patienceMs = FIRST_PATIENCE_MS,
): SchedulerClient {
  return new SchedulerClient({ url: scheduler, apiKey: apiKeyFrom(process.env), patienceMs });
}

export function statusOf(flags: PoolFlags): Promise<PoolStatus> {
  return expectScheduler(flags.scheduler, clientOf(flags).status());
}
