// Runs the rows that scripts/bench chose, and prints the report.
import { writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { type Report, toJson, toMarkdown } from "./lib/report.ts";
import { runRow } from "./lib/run-row.ts";
import { describeMachine } from "./lib/setting.ts";
import { poolRows } from "./pool/index.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    size: { type: "string", default: "1" },
    json: { type: "string" },
    profile: { type: "string" },
  },
});
const interrupt = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => interrupt.abort());

const size = Number(values.size);
const profileFolder = values.profile && resolve(values.profile);
const report: Report = { command: "scripts/bench", size, setting: describeMachine(), rows: [] };
for (const row of poolRows.filter(({ id }) => positionals.includes(id))) {
  report.rows.push(await runRow(row, { size, profileFolder, signal: interrupt.signal }));
  if (interrupt.signal.aborted) process.exit(130);
}
console.log(toMarkdown(report));
if (values.json) await writeFile(values.json, toJson(report));
process.exit(report.rows.some((row) => "error" in row) ? 2 : 0);
