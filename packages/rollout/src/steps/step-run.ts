import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { AgentSummary, RolloutResult, Task } from "@slotpool/protocol";

/** One step as it is run. A task with no named steps has one. */
export interface StepRun {
  task: Task;
  folder: string;
  agent: AgentSummary | null;
  timings: RolloutResult["timings"];
}

export async function newRun(task: Task, rolloutFolder: string): Promise<StepRun> {
  const run = { task, folder: rolloutFolder, agent: null, timings: {} };
  if (!task.step) return run;
  const folder = join(rolloutFolder, "steps", task.step.name);
  await mkdir(folder, { recursive: true });
  return { ...run, folder };
}
