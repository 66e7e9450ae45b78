import { basename } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { hasCause, SlotpoolError } from "@slotpool/protocol";
import { schedulerFlag } from "../options.ts";
import { print } from "../terminal/print.ts";
import { columns } from "../terminal/table.ts";
import { counted, shellWord } from "../terminal/words.ts";
import type { Session } from "./backends/backend.ts";
import { packRun } from "./backends/pack-run.ts";
import { submitRun } from "./backends/submit-run.ts";
import { countRollouts } from "./plan.ts";
import { describeEval, type Prepared } from "./prepare.ts";
import { freePath } from "./results/folder-name.ts";

/** Submits a run that goes on with nobody following it, and returns the exit code. */
export async function detach(
  prepared: Prepared,
  asJson: boolean,
  { progress, signal }: Pick<Session, "progress" | "signal">,
): Promise<number> {
  const { settings, work, plan } = prepared;
  const client = new SchedulerClient(settings.scheduler);
  const folder = freePath(prepared.folder);
  const { config, description } = describeEval(prepared, basename(folder));

  progress.start(countRollouts(work));
  const packing = { settings, description, progress, signal };
  const { run, request, broken } = await packRun(client, config.trial_name, work, packing).finally(
    () => progress.stop(),
  );
  signal.throwIfAborted();
  for (const { task_name: name, result } of broken) {
    progress.say(`Skipping ${name}: ${result.failure?.message}`);
  }
  if (run.groups.length === 0) {
    throw new SlotpoolError("invalid_task", "No task could be packed, so nothing was submitted.");
  }

  const target = `${run.run_id}${schedulerFlag(settings.scheduler.url)}`;
  const submitting = submitRun(settings.scheduler, run.run_id, request, packing);
  const status = await submitting.catch((error: unknown) => {
    if (signal.aborted || hasCause(error, "scheduler_unreachable", "store_failed")) {
      progress.warn(`The run may have been accepted. To be sure: slotpool runs cancel ${target}`);
    }
    throw error;
  });
  print(asJson, status, [
    `Submitted ${run.run_id}, with ${counted(status.total, "rollout")}. It goes on without this command.`,
    ...columns([
      ["  Progress:", `slotpool runs follow ${target}`],
      ["  Results:", `slotpool runs download ${target} ${shellWord(folder)}`],
      ["  Stop it:", `slotpool runs cancel ${target}`],
    ]),
  ]);
  return broken.length + plan.skipped.length > 0 ? 1 : 0;
}
