// Runs the row that main.ts names, and sends back its result. See lib/fork-row.ts.
import type { RowOrder } from "./lib/fork-row.ts";
import { runRow } from "./lib/run-row.ts";
import { ROWS } from "./rows.ts";

const { id, ...options }: RowOrder = JSON.parse(process.argv[2] ?? "");
const row = ROWS.find((row) => row.id === id);
if (!row) throw new Error(`There is no row "${id}".`);

// Several times what the longest row of each kind takes on two cores.
const limitMinutes = row.needs?.includes("docker") ? 15 : 90;

const stop = new AbortController();
for (const name of ["SIGINT", "SIGTERM", "SIGHUP", "disconnect"]) {
  process.on(name, () => stop.abort("interrupted"));
}
// The row still has to remove its containers and stop its daemons.
process.on("uncaughtException", (error) => stop.abort(error));
setTimeout(
  () => stop.abort(new Error(`The row did not end in ${limitMinutes} minutes.`)),
  limitMinutes * 60_000,
);

const result = await runRow(row, options, stop.signal);
// A row that failed may have left a timer or a retry behind.
process.send?.(result, () => process.exit());
