// Runs the chosen rows one after another, and prints the report. scripts/bench provides for it.
import { writeFile } from "node:fs/promises";
import { messageOf } from "@slotpool/protocol";
import { forkRow } from "./lib/fork-row.ts";
import { type Report, toJson, toMarkdown } from "./lib/report.ts";
import { describeSetting } from "./lib/setting.ts";
import { isMet } from "./lib/statistics.ts";
import { parseOptions } from "./options.ts";
import { ROWS } from "./rows.ts";

const EXIT_CODES = { met: 0, missed: 1, failed: 2, interrupted: 130 };

async function main(): Promise<keyof typeof EXIT_CODES> {
  const options = parseOptions(process.argv.slice(2), ROWS);
  const { command, size, hasPeers, needs, profileFolder, jsonFile } = options;
  if (options.listNeeds) {
    console.log(needs.join(" "));
    return "met";
  }
  const report: Report = { command, size, setting: await describeSetting(needs), rows: [] };
  const interrupt = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interrupt.abort());
  const { signal } = interrupt;
  for (const row of options.rows) {
    const result = await forkRow(row, { size, hasPeers, profileFolder }, signal);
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
process.exitCode = EXIT_CODES[ending];
