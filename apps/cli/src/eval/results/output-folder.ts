import { randomBytes } from "node:crypto";
import { appendFile, mkdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { inertFileName, inertJson, inertLines } from "../../terminal/inert.ts";
import type { EvalConfig } from "../config/schema.ts";
import { resultsCsv } from "./csv.ts";
import {
  CONFIG_FILE,
  copyTrial,
  RUN_INFO_FILE,
  STATE_FILE,
  TRIALS_FOLDER,
  writeAtomically,
} from "./files.ts";
import { type Outcome, perfTrace, Row, runInfo, sortRows, type Trial } from "./run-info.ts";
import type { EvalState, FarmRun } from "./state.ts";
import { type SkippedTask, type Summary, summarize } from "./summary.ts";

/** A finished rollout in an earlier eval's folder. */
export interface KeptTrial {
  row: Row;
  folder: string;
}

export const rolloutKey = (taskName: string, trajIndex: number): string =>
  `${trajIndex}/${taskName}`;

/** The folder of one eval, in SETA's layout. */
export class OutputFolder {
  readonly #rows = new Map<string, Row>();
  readonly #skipped: SkippedTask[] = [];

  constructor(
    readonly path: string,
    private readonly config: EvalConfig,
    private state: EvalState,
  ) {}

  async begin(configText: string, kept: readonly KeptTrial[]): Promise<void> {
    await mkdir(join(this.path, TRIALS_FOLDER));
    await writeAtomically(join(this.path, CONFIG_FILE), configText);
    await this.#writeState(this.state);
    for (const { row, folder } of kept) {
      await copyTrial(folder, join(this.path, TRIALS_FOLDER, basename(folder)));
      this.#rows.set(rolloutKey(row.task_name, row.traj_i), row);
    }
  }

  has(taskName: string, trajIndex: number): boolean {
    return this.#rows.has(rolloutKey(taskName, trajIndex));
  }

  newTrial(taskName: string, trajIndex: number): Trial {
    const uid = `${inertFileName(taskName)}_t${trajIndex}_${randomBytes(3).toString("hex")}`;
    return { taskName, trajIndex, uid };
  }

  folderOf({ uid }: Trial): string {
    return join(this.path, TRIALS_FOLDER, uid);
  }

  /** Finishes a trial whose own files are in place. */
  async record(trial: Trial, outcome: Outcome): Promise<Row> {
    const folder = this.folderOf(trial);
    const { failure } = outcome.result;
    const info = runInfo(trial, outcome);
    await mkdir(folder, { recursive: true });
    await writeFile(
      join(folder, "perf_trace.json"),
      JSON.stringify(perfTrace(trial, outcome.result)),
    );
    if (failure) {
      await this.#noteFailure(trial.taskName, `${trial.uid}: ${failure.cause}`, failure.message);
    }
    await writeAtomically(join(folder, RUN_INFO_FILE), inertJson(info));
    const row = Row.parse(info);
    this.#rows.set(rolloutKey(trial.taskName, trial.trajIndex), row);
    return row;
  }

  async skip(task: SkippedTask): Promise<void> {
    this.#skipped.push(task);
    await this.#noteFailure(task.task_name, `Not run: ${task.cause}`, task.message);
  }

  /** Comes before the run is submitted, so that no crash can leave a run that nobody knows of. */
  rememberRun(run: FarmRun): Promise<void> {
    return this.#writeState({ ...this.state, farm_runs: [...this.state.farm_runs, run] });
  }

  forgetRun({ run_id }: FarmRun): Promise<void> {
    const others = this.state.farm_runs.filter((run) => run.run_id !== run_id);
    return this.#writeState({ ...this.state, farm_runs: others });
  }

  /** Rewrites results.csv and summary.json. One call at a time. */
  async writeSummary(unfinished: number): Promise<Summary> {
    const rows = sortRows([...this.#rows.values()]);
    const { config, path: folder } = this;
    const summary = summarize({ config, folder, rows, skipped: this.#skipped, unfinished });
    await writeAtomically(join(folder, "results.csv"), resultsCsv(rows));
    await writeAtomically(join(folder, "summary.json"), inertJson(summary));
    return summary;
  }

  async #writeState(state: EvalState): Promise<void> {
    this.state = state;
    await writeAtomically(join(this.path, STATE_FILE), `${JSON.stringify(state)}\n`);
  }

  async #noteFailure(taskName: string, heading: string, message: string): Promise<void> {
    const folder = join(this.path, "failed");
    await mkdir(folder, { recursive: true });
    const file = join(folder, `${inertFileName(taskName)}.txt`);
    await appendFile(file, inertLines(`${heading}\n${message}\n\n`));
  }
}
