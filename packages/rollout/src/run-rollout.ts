import { mkdir } from "node:fs/promises";
import { failedResult, RESULT_FORMAT_VERSION, type RolloutResult } from "@slotpool/protocol";
import { Attempt } from "./attempt.ts";
import type { RolloutOptions } from "./options.ts";
import { Redactor } from "./secrets.ts";

/**
 * One attempt at a rollout in a slot: sets up, runs the agent, grades, and stops the sandbox. It
 * never throws: a failure that is not the agent's comes back as a null reward with its cause. The
 * lease, and any further attempt, are the caller's.
 */
export async function runRollout(options: RolloutOptions): Promise<RolloutResult> {
  const { folder, signal, slot, task } = options;
  const attempt = new Attempt(options);
  const redactor = new Redactor(options.secrets);
  if (options.observer) options.observer.redact = (text) => redactor.text(text);

  let outcome: Omit<RolloutResult, keyof Attempt["facts"] | "nodeId">;
  try {
    await mkdir(folder, { recursive: true });
    const grade = await attempt.run().finally(() => redactor.folder(folder));
    // After the redaction, or a secret that is a number could rewrite a log-probability.
    await attempt.model?.save(folder);
    outcome = { version: RESULT_FORMAT_VERSION, ...grade, failure: null };
  } catch (error) {
    outcome = failedResult(attempt.stages.current, signal.aborted ? signal.reason : error);
  }
  await attempt.close();
  const model = attempt.model?.use();
  const result: RolloutResult = {
    ...outcome,
    failure: outcome.failure && { ...outcome.failure, costUsd: model?.costUsd ?? undefined },
    ...attempt.facts,
    nodeId: slot.grant.nodeId,
    grantedAtMs: slot.grant.grantedAtMs,
    taskHash: task.hash,
    datasetRevision: task.datasetRevision,
    model,
  };
  return redactor.result({ ...result, snapshot: await attempt.keeper.settle(result) });
}
