import { SlotpoolError } from "@slotpool/protocol";
import { Command, CommanderError } from "commander";
import { version } from "../../../package.json";
import { nodeCommand, runnerCommand, schedulerCommand } from "./daemons/commands.ts";
import { upCommand } from "./daemons/up.ts";
import { evalCommand } from "./eval/command.ts";
import { nodesCommand } from "./pool/nodes.ts";
import { statusCommand } from "./pool/status.ts";
import { runsCommand } from "./runs/command.ts";
import { inertLines } from "./terminal/inert.ts";

const BAD_INPUT_EXIT_CODE = 2;

const program = new Command("slotpool")
  .description("One pool of sandboxes for terminal agents, on plain Docker hosts")
  .version(version);
for (const command of [
  evalCommand(),
  runsCommand(),
  statusCommand(),
  nodesCommand(),
  upCommand(),
  schedulerCommand(),
  nodeCommand(),
  runnerCommand(),
]) {
  program.addCommand(command);
}
throwInsteadOfExiting(program);

function throwInsteadOfExiting(command: Command): void {
  command.exitOverride().commands.forEach(throwInsteadOfExiting);
}

// A reader that has gone (`slotpool eval | head`) is no reason to abandon running sandboxes.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : BAD_INPUT_EXIT_CODE;
  } else if (error instanceof SlotpoolError) {
    // A message can quote a task's name or a server's reply.
    console.error(`slotpool: ${inertLines(error.message)}`);
    process.exitCode = BAD_INPUT_EXIT_CODE;
  } else {
    throw error;
  }
}
