// What makes a run resumable. A step counts once its one file is in journal/, and records/ is
// only ever a copy of what those files hold.
import { appendFileSync, existsSync, mkdirSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { invalid, readJson } from "../experiment/input.ts";
import { jsonText, writeAtomically } from "../files.ts";
import type { HarnessFiles } from "../harness.ts";
import type { Records } from "./records.ts";

export const RUN_FORMAT_VERSION = 1;

/** The method's state after a step, and the harness in it. */
export interface StateMark {
  /** How many updates it has had. */
  updates: number;
  digest: string;
  harness: HarnessFiles;
}

export interface Step {
  records: Partial<Records>;
  state?: StateMark;
}

export interface Entry extends Step {
  key: string;
}

const StoredEntry = z.object({
  version: z.literal(RUN_FORMAT_VERSION),
  key: z.string(),
  records: z.record(z.string(), z.array(z.unknown())),
});

export const journalFolder = (runDir: string): string => join(runDir, "journal");

const entryFile = (runDir: string, index: number): string =>
  join(journalFolder(runDir), `${String(index + 1).padStart(6, "0")}.json`);

function countEntries(runDir: string): number {
  const folder = journalFolder(runDir);
  const names = existsSync(folder) ? readdirSync(folder) : [];
  return names.filter((name) => /^\d+\.json$/.test(name)).length;
}

/** From the last step back, so that a kill leaves no gap. */
export function clearJournal(runDir: string): void {
  for (let index = countEntries(runDir) - 1; index >= 0; index--) rmSync(entryFile(runDir, index));
}

export class Journal {
  readonly #entries = new Map<string, Entry>();
  readonly records: Records = {
    task_results: [],
    metric_inputs: [],
    verifier_results: [],
    evaluation_points: [],
    agent_updates: [],
    agent_checkpoints: [],
    scheduling_decisions: [],
    task_runtimes: [],
  };

  /** Reads the journal, if there is one, and changes nothing. */
  constructor(readonly runDir: string) {
    const count = countEntries(runDir);
    for (let index = 0; index < count; index++) this.#remember(readEntry(entryFile(runDir, index)));
  }

  get entries(): Entry[] {
    return [...this.#entries.values()];
  }

  get states(): StateMark[] {
    return this.entries.flatMap(({ state }) => state ?? []);
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  /** Does the work, unless an earlier process finished it. Steps run one at a time. */
  async step(key: string, work: () => Promise<Step> | Step): Promise<Entry> {
    return this.#entries.get(key) ?? this.commit({ key, ...(await work()) });
  }

  commit(given: Entry): Entry {
    const text = `${JSON.stringify({ ...given, version: RUN_FORMAT_VERSION })}\n`;
    writeAtomically(entryFile(this.runDir, this.#entries.size), text);
    // Read back, so that this process goes on from exactly what a resumed one would.
    const entry: Entry = JSON.parse(text);
    this.#remember(entry);
    mkdirSync(join(this.runDir, "records"), { recursive: true });
    for (const [name, rows] of Object.entries(entry.records)) {
      if (rows.length > 0) appendFileSync(this.#recordFile(name), linesOf(rows));
    }
    return entry;
  }

  /** Mends records that a kill has left short, or with half a line. */
  rewriteRecords(): void {
    for (const [name, rows] of Object.entries(this.records)) {
      if (rows.length > 0) writeAtomically(this.#recordFile(name), linesOf(rows));
    }
  }

  #recordFile(name: string): string {
    return join(this.runDir, "records", `${name}.jsonl`);
  }

  #remember(entry: Entry): void {
    this.#entries.set(entry.key, entry);
    for (const [name, rows] of Object.entries(entry.records)) {
      const all: unknown[] = this.records[name as keyof Records];
      for (const row of rows) all.push(row);
    }
  }
}

const linesOf = (rows: readonly unknown[]): string => rows.map((row) => jsonText(row)).join("");

function readEntry(path: string): Entry {
  const { value } = readJson(path, "the run's journal");
  if (StoredEntry.safeParse(value).success) return value as Entry;
  throw invalid(`${path} is damaged, or from a newer slotpool. Restore it, or upgrade.`);
}
