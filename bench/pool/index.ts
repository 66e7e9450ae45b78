import type { Row } from "../lib/row.ts";

export const poolRows: Row[] = [];
