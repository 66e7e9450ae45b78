// The three daemons, one to a process. Each is imported only when its command runs.
import { apiKeyFrom } from "@slotpool/protocol";
import { createLogger, type ListenAddress, type LogLevel } from "@slotpool/service";
import { Command } from "commander";
import { httpUrl, schedulerOption, setting, wholeNumber } from "../options.ts";
import {
  addCapacityOptions,
  type CapacityFlags,
  capacityOf,
  dataDirOption,
  KEY_HELP,
  leaseTtlOption,
  listenOption,
  logLevelOption,
  redisOption,
} from "./options.ts";
import { serve } from "./serve.ts";

const DEFAULT_REDIS_URL = "redis://127.0.0.1:6379";

interface SchedulerFlags {
  listen: ListenAddress;
  redis: string;
  dataDir: string;
  leaseTtlMs?: number;
  logLevel: LogLevel;
}

interface NodeFlags extends CapacityFlags {
  listen: ListenAddress;
  advertise?: string;
  scheduler: string;
  dataDir: string;
  logLevel: LogLevel;
}

interface RunnerFlags {
  scheduler: string;
  redis: string;
  concurrency?: number;
  logLevel: LogLevel;
}

function daemonCommand(name: string, description: string): Command {
  return new Command(name)
    .description(description)
    .addOption(logLevelOption("info"))
    .addHelpText("after", KEY_HELP);
}

export function schedulerCommand(): Command {
  return daemonCommand("scheduler", "run a scheduler, which leases slots and keeps runs")
    .addOption(listenOption(8000))
    .addOption(redisOption().default(DEFAULT_REDIS_URL))
    .addOption(dataDirOption("scheduler", "where blobs and results are kept"))
    .addOption(leaseTtlOption())
    .action(({ listen, redis, dataDir, leaseTtlMs, logLevel }: SchedulerFlags) =>
      serve(async (keep) => {
        const { startScheduler } = await import("@slotpool/scheduler");
        const logger = createLogger("scheduler", logLevel);
        const apiKey = apiKeyFrom(process.env);
        keep(
          await startScheduler({ listen, redisUrl: redis, dataDir, leaseTtlMs, apiKey, logger }),
        );
      }),
    );
}

export function nodeCommand(): Command {
  const command = daemonCommand("node", "run a node manager, which lends a Docker engine to a pool")
    .addOption(listenOption(8001))
    .addOption(setting("--advertise <url>", "where clients reach this node").argParser(httpUrl))
    .addOption(schedulerOption())
    .addOption(dataDirOption("node", "where the node's id and journal are kept"));
  return addCapacityOptions(command).action((flags: NodeFlags) =>
    serve(async (keep) => {
      const { startNodeManager } = await import("@slotpool/node-manager");
      keep(
        await startNodeManager({
          ...capacityOf(flags),
          listen: flags.listen,
          advertiseUrl: flags.advertise,
          schedulerUrl: flags.scheduler,
          dataDir: flags.dataDir,
          apiKey: apiKeyFrom(process.env),
          logger: createLogger("node", flags.logLevel),
        }),
      );
    }),
  );
}

export function runnerCommand(): Command {
  return daemonCommand("runner", "run a runner, which drives farm rollouts")
    .addOption(schedulerOption())
    .addOption(redisOption().default(DEFAULT_REDIS_URL))
    .addOption(setting("--concurrency <n>", "rollouts at once").argParser(wholeNumber(1, 10_000)))
    .action(({ scheduler, redis, concurrency, logLevel }: RunnerFlags) =>
      serve(async (keep) => {
        const { startRunner } = await import("@slotpool/runner");
        keep(
          await startRunner({
            schedulerUrl: scheduler,
            redisUrl: redis,
            concurrency,
            apiKey: apiKeyFrom(process.env),
            logger: createLogger("runner", logLevel),
          }),
        );
      }),
    );
}
