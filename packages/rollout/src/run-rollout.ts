import { mkdir } from "node:fs/promises";
import { failedResult, RESULT_FORMAT_VERSION, type RolloutResult } from "@slotpool/protocol";
import { Attempt, type RolloutOptions } from "./attempt.ts";
import { Redactor } from "./secrets.ts";

/**
 * One attempt at a rollout in a slot: sets up, runs the agent, grades, and stops the sandbox. It
 * never throws: a failure that is not the agent's comes back as a null reward with its cause. The
 * lease, and any further attempt, are the caller's.
 */
export async function runRollout(options: RolloutOptions): Promise<RolloutResult> {
  const { folder, signal, slot } = options;
  const attempt = new Attempt(options);
  const redactor = new Redactor(options.secrets);
  if (options.observer) options.observer.redact = (text) => redactor.text(text);

  let result: Omit<RolloutResult, keyof Attempt["facts"] | "nodeId">;
  try {
    await mkdir(folder, { recursive: true });
    const grade = await attempt.run().finally(() => redactor.folder(folder));
    result = { version: RESULT_FORMAT_VERSION, ...grade, failure: null };
  } catch (error) {
    result = failedResult(attempt.stage, signal.aborted ? signal.reason : error);
  }
  await attempt.close();
  const { nodeId, grantedAtMs } = slot.grant;
  return redactor.result({ ...result, ...attempt.facts, nodeId, grantedAtMs });
}
