import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { resolve } from "node:path";
import { type RunStatus, SlotpoolError } from "@slotpool/protocol";
import { Collector } from "../eval/backends/collector.ts";
import { Progress } from "../eval/display/progress.ts";
import { printSummary } from "../eval/display/report.ts";
import { STATE_FILE } from "../eval/results/files.ts";
import { explainWriteFailure, fillFolder } from "../eval/results/fill.ts";
import { OutputFolder } from "../eval/results/output-folder.ts";
import { readState, readTrials } from "../eval/results/read-folder.ts";
import { clientOf, type PoolFlags } from "../pool/command.ts";
import { findRun } from "./find.ts";
import { readSubmittedEval } from "./submitted-eval.ts";

/** Less than a follower's: a download that gives up can be repeated at little cost. */
const PATIENCE_MS = 60_000;

/** Runs `slotpool runs download`, for the results recorded so far, and returns its exit code. */
export async function downloadRun(
  id: string,
  folder: string | undefined,
  flags: PoolFlags,
  signal: AbortSignal,
): Promise<number> {
  const status = await findRun(id, flags, signal);
  const client = clientOf(flags, PATIENCE_MS);
  const submitted = await readSubmittedEval(client, status, signal);
  const { run, config, description, broken, rollouts } = submitted;
  const output = new OutputFolder(resolve(folder ?? `outputs/runs/${id}`), config);
  const progress = new Progress(process.stderr);
  try {
    await checkIsOurs(output.path, id);
    await output.begin(description, { download: { run_id: id, complete: false } });
    const warn = (problem: string): void => progress.warn(`${problem}, so it is fetched again.`);
    output.count(await readTrials(output.path, warn));
  } catch (error) {
    throw explainWriteFailure(error, output.path);
  }

  const collector = new Collector(client, run, { output, progress });
  const countUnfinished = (): number => rollouts - output.size;
  const expected = countUnfinished() - (status.total - status.recorded);
  const { summary, error } = await fillFolder(
    { output, progress, expected, countUnfinished },
    async () => {
      await collector.recordBroken(broken);
      await collector.collectFirst(status.recorded, signal);
      if (hasEnded(status)) await output.amendState({ download: { run_id: id, complete: true } });
    },
  );
  if (error !== undefined) throw error;
  printSummary(summary, flags.json);
  if (!hasEnded(status)) progress.say("The run goes on. Repeat this command to fetch what is new.");
  return 0;
}

const hasEnded = ({ recorded, total }: RunStatus): boolean => recorded === total;

/** Refuses a folder that holds anything but an earlier download of this run. */
async function checkIsOurs(path: string, runId: string): Promise<void> {
  const names = existsSync(path) ? await readdir(path) : [];
  // The state is written first, so at most its draft is there without it.
  if (names.every((name) => name === `${STATE_FILE}.partial`)) return;
  if ((await readState(path))?.download?.run_id === runId) return;
  throw new SlotpoolError(
    "invalid_config",
    `${path} holds something other than a download of ${runId}. Name an empty or a new folder.`,
  );
}
