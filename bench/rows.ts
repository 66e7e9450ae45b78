import { commandRow } from "./docker/command.ts";
import { cycleRow } from "./docker/cycle.ts";
import { densityRow } from "./docker/density.ts";
import { oracleRow } from "./docker/oracle.ts";
import { slotUseRow } from "./docker/slot-use.ts";
import { throughputRow } from "./docker/throughput.ts";
import { transferRow } from "./docker/transfer.ts";
import { warmingRow } from "./docker/warming.ts";
import type { Row } from "./lib/row.ts";
import { poolRows } from "./pool/index.ts";

/** In the order in which they run. */
export const ROWS: readonly Row[] = [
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
