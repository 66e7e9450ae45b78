import { accessSync, constants } from "node:fs";
import { dirname, resolve } from "node:path";
import { parseArgs } from "node:util";
import type { Need, Row } from "./lib/row.ts";

export interface Options {
  rows: Row[];
  needs: Need[];
  size: number;
  hasPeers: boolean;
  jsonFile: string | undefined;
  profileFolder: string | undefined;
  /** Only print `needs`, for scripts/bench to provide. */
  listNeeds: boolean;
  /** What repeats the measurement. */
  command: string;
}

/** Throws on bad input, before anything is installed or run. */
export function parseOptions(args: string[], allRows: readonly Row[]): Options {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      size: { type: "string", default: "1" },
      "no-peers": { type: "boolean", default: false },
      json: { type: "string" },
      profile: { type: "string" },
      "list-needs": { type: "boolean", default: false },
    },
  });
  const ids = allRows.map(({ id }) => id);
  const unknown = positionals.find((id) => !ids.includes(id));
  if (unknown !== undefined) {
    throw new Error(`There is no row "${unknown}". Choose from: ${ids.join(", ")}.`);
  }
  const size = Number(values.size);
  if (!(size > 0 && size <= 1)) {
    throw new Error(`--size is "${values.size}". Give a number above 0 and at most 1.`);
  }
  const jsonFile = values.json && resolve(values.json);
  if (jsonFile) expectWritable(dirname(jsonFile));

  const rows = allRows.filter(({ id }) => positionals.length === 0 || positionals.includes(id));
  const sizing = size < 1 ? ["--size", size] : [];
  const profiling = values.profile ? ["--profile", values.profile] : [];
  const hasPeers = !values["no-peers"];
  const alone = hasPeers ? [] : ["--no-peers"];
  const needs = [...new Set(rows.flatMap(({ needs = [] }) => needs))];
  return {
    rows,
    needs: needs.filter((need) => hasPeers || need === "docker"),
    size,
    hasPeers,
    jsonFile,
    profileFolder: values.profile && resolve(values.profile),
    listNeeds: values["list-needs"],
    command: ["scripts/bench", ...positionals, ...sizing, ...alone, ...profiling].join(" "),
  };
}

function expectWritable(folder: string): void {
  try {
    accessSync(folder, constants.W_OK);
  } catch {
    throw new Error(`Cannot write in ${folder}. Make that folder, or give --json another file.`);
  }
}
