// Runs the row that main.ts names, and sends back its result. See lib/fork-row.ts.
import type { RowOrder } from "./lib/fork-row.ts";
import { runRow } from "./lib/run-row.ts";
import { ROWS } from "./rows.ts";

/** Several times what the longest row takes on two cores. */
const TIME_LIMIT_MINUTES = 15;

const { id, ...options }: RowOrder = JSON.parse(process.argv[2] ?? "");
const row = ROWS.find((row) => row.id === id);
if (!row) throw new Error(`There is no row "${id}".`);

const stop = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP", "disconnect"]) {
  process.on(name, () => stop.abort("interrupted"));
}
// The row still has to remove its containers and stop its daemons.
process.on("uncaughtException", (error) => stop.abort(error));
setTimeout(
  () => stop.abort(new Error(`The row did not end in ${TIME_LIMIT_MINUTES} minutes.`)),
  TIME_LIMIT_MINUTES * 60_000,
);

const result = await runRow(row, options, stop.signal);
// A row that failed may have left a timer or a retry behind.
process.send?.(result, () => process.exit());
