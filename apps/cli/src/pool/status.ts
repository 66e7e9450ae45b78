import type { LineStatus, PoolStatus } from "@slotpool/protocol";
import type { Command } from "commander";
import { print } from "../terminal/print.ts";
import { table } from "../terminal/table.ts";
import { duration } from "../terminal/words.ts";
import { clientOf, type PoolFlags, poolCommand, statusOf } from "./command.ts";
import { nodeLines } from "./nodes.ts";

/** `--json` has all that the scheduler tells of. */
const MAX_WAITERS = 20;

export function statusCommand(): Command {
  return poolCommand("status", "show a pool's nodes and runners, and who waits and why").action(
    async (flags: PoolFlags) => {
      const status = await statusOf(flags);
      const line = await clientOf(flags).line();
      print(flags.json, { ...status, waiting: line.waiting, line: line.entries }, [
        ...nodeLines(status.nodes, flags),
        "",
        ...runnerLines(status.runners),
        "",
        ...waiterLines(line),
      ]);
    },
  );
}

function runnerLines(runners: PoolStatus["runners"]): string[] {
  if (runners.length === 0) return ["No runner. Only farm runs need one."];
  const rows = runners.map(({ runnerId, busy, capacity }) => [
    runnerId,
    capacity > 0 ? `${busy}/${capacity}` : `${busy}, leaving`,
  ]);
  return table(["Runner", "Busy"], rows);
}

function waiterLines({ entries, waiting }: LineStatus): string[] {
  if (waiting === 0) return ["Nobody waits."];
  const shown = entries.slice(0, MAX_WAITERS);
  const rows = shown.map((entry) => [
    entry.place,
    `${entry.kind} ${entry.id}`,
    entry.label,
    entry.tenant,
    entry.priority,
    entry.slots,
    duration(entry.waitedMs),
    entry.reason,
  ]);
  const listed = shown.reduce((sum, { kind, slots }) => sum + (kind === "run" ? slots : 1), 0);
  return [
    ...table(["Place", "Waiter", "Name", "Tenant", "Priority", "Slots", "Waited", "Why"], rows),
    ...(waiting > listed ? [`… and ${waiting - listed} more.`] : []),
  ];
}
