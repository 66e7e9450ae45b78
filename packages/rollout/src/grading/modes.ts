// Where the verifier runs: in the agent's sandbox, in a snapshot of it, or in a sandbox of its own.
import { join } from "node:path";
import { type GradingMode, hasCause, type SeparateVerifier, type Task } from "@slotpool/protocol";
import { Artifacts } from "../artifacts/artifacts.ts";
import type { Sandboxes } from "../sandboxes.ts";
import { networkOf, type TaskSandbox } from "../task-sandbox.ts";
import { defeatBy, runVerifier } from "./run-verifier.ts";
import type { VerifierOutcome } from "./verdict.ts";

export interface Grading {
  mode: GradingMode;
  sandboxes: Sandboxes;
  timeLimitMs: number;
  /** The rollout's. */
  folder: string;
  /** Ends the names of the folders that this grading writes. */
  suffix: string;
}

/** Grades what is in a sandbox. Throws only on evidence from outside it. */
export async function gradeSandbox(box: TaskSandbox, grading: Grading): Promise<VerifierOutcome> {
  const { mode, sandboxes, timeLimitMs, folder, suffix } = grading;
  const { separateVerifier } = box.task;
  await using artifacts = new Artifacts(join(folder, `artifacts${suffix}`));
  let snapshot: string | undefined;
  try {
    await artifacts.collect(box).catch((error: unknown) => {
      // Only a separate verifier depends on them.
      if (separateVerifier || !hasCause(error, "sandbox_unusable")) throw error;
    });
    if (mode === "snapshot" && !separateVerifier) snapshot = (await box.sandbox.snapshot()).image;
    box.signal.throwIfAborted();
  } catch (error) {
    return await defeatBy(box, error);
  }

  let judge = box;
  if (separateVerifier) judge = await startSeparate(box.task, separateVerifier, sandboxes);
  try {
    if (separateVerifier) await artifacts.deliver(judge);
    else if (snapshot !== undefined) judge = await startSnapshot(box, snapshot, sandboxes);
  } catch (error) {
    // The agent's sandbox is stopped by now, and its end explains nothing.
    if (judge === box && !hasCause(error, "sandbox_unusable")) throw error;
    return await defeatBy(judge, error);
  }
  return await runVerifier(judge, { timeLimitMs, folder: join(folder, `verifier${suffix}`) });
}

/** Nothing of the agent's is in it yet, so no failure here is the agent's. */
async function startSeparate(
  task: Task,
  { image, sandbox, files }: SeparateVerifier,
  sandboxes: Sandboxes,
): Promise<TaskSandbox> {
  // The node may have evicted the image while the agent ran.
  const { id } = await sandboxes.prepare(image);
  return sandboxes.startAndSetUp({ ...task, sandbox, setup: { files }, agentUser: undefined }, id);
}

/** Files from which no sandbox starts throw `sandbox_unusable`. */
async function startSnapshot(
  original: TaskSandbox,
  image: string,
  sandboxes: Sandboxes,
): Promise<TaskSandbox> {
  const { task } = original;
  const sandbox = {
    workdir: original.sandbox.workdir,
    env: task.sandbox.env,
    privileges: task.sandbox.privileges,
    network: networkOf(task, "verifier"),
  };
  const copy = await sandboxes.start({ ...task, sandbox }, image);
  copy.inheritImageTests(original);
  return copy;
}
