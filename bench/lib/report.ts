// The benchmark's output: Markdown that docs/performance.md takes as it is, and JSON.
import type { Figure, Target } from "./row.ts";
import type { RowResult } from "./run-row.ts";
import { isMet, summarize } from "./statistics.ts";

export interface Report {
  command: string;
  size: number;
  /** The hardware, and the version of each program that took part. */
  setting: Record<string, string>;
  rows: RowResult[];
}

/** Three significant digits, or every digit of a larger whole number. */
export function formatNumber(value: number): string {
  const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : {};
  return value.toLocaleString("en-US", { maximumFractionDigits: 0, ...digits });
}

const withUnit = (value: number, unit: string): string =>
  `${formatNumber(value)}${unit === "%" ? "" : " "}${unit}`;

function targetText(target: Target, unit: string): string {
  if ("atLeast" in target) return `at least ${withUnit(target.atLeast, unit)}`;
  if ("atMost" in target) return `at most ${withUnit(target.atMost, unit)}`;
  return `above ${withUnit(target.above, unit)}`;
}

function figureCells(figure: Figure): string[] {
  const { name, value, unit, target } = figure;
  const verdict = target ? [targetText(target, unit), isMet(figure) ? "yes" : "**no**"] : ["", ""];
  return [`${withUnit(value, unit)} ${name}`, ...verdict];
}

function table(headings: readonly string[], lines: readonly string[][]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(" | ")} |`;
  return [line(headings), `|${"---|".repeat(headings.length)}`, ...lines.map(line)].join("\n");
}

const under = (heading: string, lines: readonly string[][]): string[][] =>
  lines.map((cells, index) => [index === 0 ? heading : "", ...cells]);

export function toMarkdown({ command, size, setting, rows }: Report): string {
  const figures = rows.flatMap((row) =>
    under(
      row.title,
      "error" in row ? [["Failed to run", "", "**no**"]] : row.figures.map(figureCells),
    ),
  );
  const measured = rows.flatMap((row) => ("error" in row ? [] : [row]));
  const series = measured.flatMap((row) =>
    under(
      `\`${row.id}\``,
      row.series.map(({ name, unit, samples }) => {
        const { count, median, p99, spread } = summarize(samples);
        const quartiles = spread.map(formatNumber).join(" to ");
        return [name, withUnit(median, unit), formatNumber(p99), quartiles, formatNumber(count)];
      }),
    ),
  );
  const notes = measured.flatMap(({ id, notes = [] }) =>
    notes.map((note) => `- \`${id}\`: ${note}`),
  );
  const minutes = formatNumber(
    Math.round(rows.reduce((all, row) => all + row.seconds, 0) / 6) / 10,
  );
  const caveat = size < 1 ? " The targets are set for the full size, which this was not." : "";
  const blocks = [
    `From \`${command}\`, in ${minutes} minutes.${caveat}`,
    table(["Work", "Result", "Target", "Met"], figures),
    table(["Row", "Measured", "Median", "p99", "Quartiles", "Samples"], series),
    notes.join("\n"),
    table(["Ran on", "Version"], Object.entries(setting)),
  ];
  return blocks.filter((block) => block !== "").join("\n\n");
}

export function toJson(report: Report): string {
  const rows = report.rows.map((row) =>
    "error" in row
      ? row
      : {
          ...row,
          series: row.series.map((series) => ({ ...series, ...summarize(series.samples) })),
          figures: row.figures.map((figure) => ({ ...figure, met: isMet(figure) })),
        },
  );
  return JSON.stringify({ version: 1, ...report, rows });
}
