import { stringify } from "csv-stringify/sync";
import { inertLine } from "../../terminal/inert.ts";
import { hasError, type Row } from "./run-info.ts";

const COLUMNS = [
  "task_name",
  "traj_i",
  "uid",
  "reward",
  "error",
  "error_stage",
  "error_message",
  "iteration_count",
  "termination_reason",
  "total_tool_calls",
  "max_parallel_tool_call",
  "parse_error_count",
  "prompt_tokens",
  "completion_tokens",
  "total_tokens",
];

export const CSV_HEADER = `${COLUMNS.join(",")}\r\n`;

/** A line of SETA's results.csv, spelt as Python's csv module spells it. */
export function csvLine(row: Row): string {
  const record = {
    ...row,
    ...row.agent_summary,
    error: hasError(row),
    error_stage: row.error_info.stage,
    error_message: row.error_info.error_message,
  };
  return stringify([record], {
    columns: COLUMNS,
    record_delimiter: "windows",
    // A spreadsheet would run a name or a message that starts with "=".
    escape_formulas: true,
    cast: {
      string: (text) => inertLine(text),
      boolean: (value) => (value ? "True" : "False"),
      number: (value, { column }) =>
        column === "reward" && Number.isInteger(value) ? value.toFixed(1) : String(value),
    },
  });
}
