import type { Row } from "../lib/row.ts";
import { leasesRow } from "./leases.ts";
import { longRunRow } from "./long-run.ts";

export const poolRows: Row[] = [leasesRow, longRunRow];
