// Runs the chosen rows one after another, and prints the report. scripts/bench provides for it.
import { writeFile } from "node:fs/promises";
import { messageOf } from "@slotpool/protocol";
import { commandRow } from "./docker/command.ts";
import { cycleRow } from "./docker/cycle.ts";
import { densityRow } from "./docker/density.ts";
import { oracleRow } from "./docker/oracle.ts";
import { slotUseRow } from "./docker/slot-use.ts";
import { throughputRow } from "./docker/throughput.ts";
import { transferRow } from "./docker/transfer.ts";
import { warmingRow } from "./docker/warming.ts";
import { type Report, toJson, toMarkdown } from "./lib/report.ts";
import { runRow } from "./lib/run-row.ts";
import { describeSetting } from "./lib/setting.ts";
import { isMet } from "./lib/statistics.ts";
import { parseOptions } from "./options.ts";
import { poolRows } from "./pool/index.ts";

const ROWS = [
  commandRow,
  throughputRow,
  cycleRow,
  warmingRow,
  oracleRow,
  slotUseRow,
  densityRow,
  transferRow,
  ...poolRows,
];

const EXIT_CODES = { met: 0, missed: 1, failed: 2, interrupted: 130 };

async function main(): Promise<keyof typeof EXIT_CODES> {
  const options = parseOptions(process.argv.slice(2), ROWS);
  const { command, size, needs, profileFolder, jsonFile } = options;
  if (options.listNeeds) {
    console.log(needs.join(" "));
    return "met";
  }
  const report: Report = { command, size, setting: await describeSetting(needs), rows: [] };
  const interrupt = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interrupt.abort());
  const { signal } = interrupt;
  for (const row of options.rows) {
    const result = await runRow(row, { size, profileFolder, signal });
    if (signal.aborted) break;
    report.rows.push(result);
  }

  if (report.rows.length > 0) {
    console.log(toMarkdown(report));
    if (jsonFile) await writeFile(jsonFile, `${toJson(report)}\n`);
  }
  if (signal.aborted) return "interrupted";
  if (report.rows.some((row) => "error" in row)) return "failed";
  const figures = report.rows.flatMap((row) => ("error" in row ? [] : row.figures));
  return figures.some((figure) => isMet(figure) === false) ? "missed" : "met";
}

const ending = await main().catch((error: unknown) => {
  console.error(`error: ${messageOf(error)}`);
  return "failed" as const;
});
// A row that failed or was interrupted may have left a timer or a retry behind.
process.exit(EXIT_CODES[ending]);
