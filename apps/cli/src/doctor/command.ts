import { type Command, Option } from "commander";
import { clientOf, type PoolFlags, poolCommand } from "../pool/command.ts";
import { print } from "../terminal/print.ts";
import { columns } from "../terminal/table.ts";
import { counted } from "../terminal/words.ts";
import type { Finding } from "./finding.ts";
import { checkMachine } from "./machine.ts";
import { checkPool } from "./pool.ts";

interface Flags extends PoolFlags {
  only?: "machine" | "pool";
  image: string;
}

export function doctorCommand(): Command {
  return poolCommand("doctor", "check this machine and the pool, and say how to mend them")
    .addOption(new Option("--only <part>", "check one of the two").choices(["machine", "pool"]))
    .option("--image <reference>", "the image of the trial sandbox", "debian:bookworm-slim")
    .action(async (flags: Flags, command: Command) => {
      const namesPool = command.getOptionValueSource("scheduler") !== "default";
      const [machine, pool] = await Promise.all([
        flags.only === "pool" ? [] : checkMachine(flags.image),
        flags.only === "machine" ? [] : checkPool(clientOf(flags), flags.image),
      ]);
      // A client of a pool needs no engine, and a user of the local engine needs no pool.
      const findings = [
        ...(isAbsent(machine) && isWell(pool) ? machine.map(soften) : machine),
        ...(isAbsent(pool) && isWell(machine) && !namesPool ? pool.map(soften) : pool),
      ];
      const count = (wanted: string): number =>
        findings.filter(({ level }) => level === wanted).length;
      print(flags.json, { findings }, [
        ...columns(findings.map(({ level, subject, message }) => [level, subject, message])),
        "",
        `${counted(count("problem"), "problem")}, ${counted(count("warning"), "warning")}.`,
      ]);
      if (count("problem") > 0) process.exitCode = 1;
    });
}

const isAbsent = (part: Finding[]): boolean => part.every((finding) => finding.isAbsent);

const isWell = (part: Finding[]): boolean =>
  part.length > 0 && part.every(({ level }) => level !== "problem");

const soften = (finding: Finding): Finding => ({ ...finding, level: "warning" });
