import { inertLine } from "./inert.ts";

/** Room for any id, which a person may need to copy. */
const MAX_CELL_LENGTH = 90;

/**
 * Aligned and inert lines. Only the last column may be long, and one with nothing under its
 * heading is left out.
 */
export function table(
  headings: readonly string[],
  rows: readonly (readonly (string | number)[])[],
): string[] {
  const shown = [...headings.keys()].filter((column) => rows.some((row) => row[column] !== ""));
  const cells = [headings, ...rows].map((row) =>
    shown.map((column) =>
      inertLine(String(row[column]), column < headings.length - 1 ? MAX_CELL_LENGTH : undefined),
    ),
  );
  return rows.length > 0 ? columns(cells) : [];
}

export function columns(rows: readonly (readonly string[])[]): string[] {
  const widths = (rows[0] ?? []).map((_, column) =>
    rows.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}
