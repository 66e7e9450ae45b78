import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const readJson = (...path) => JSON.parse(readFileSync(join(...path), "utf8"));

/** Each rollout in an output folder of `slotpool eval`: its folder and its run_info.json. */
export function readTrials(output) {
  const trials = join(output, "trials");
  return (existsSync(trials) ? readdirSync(trials).sort() : [])
    .map((uid) => join(trials, uid))
    .filter((folder) => existsSync(join(folder, "run_info.json")))
    .map((folder) => ({ folder, info: readJson(folder, "run_info.json") }));
}

export function printTable(rows) {
  const widths = rows[0].map((_, column) =>
    Math.max(...rows.map((row) => `${row[column]}`.length)),
  );
  for (const row of rows) {
    console.log(
      row
        .map((cell, column) => `${cell}`.padEnd(widths[column]))
        .join("  ")
        .trimEnd(),
    );
  }
}
