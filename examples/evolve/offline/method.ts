// A method as a module: each update notes the pitfall of one task that failed.
import { appendFileSync } from "node:fs";
import { join } from "node:path";

interface Batch {
  trajectories: { success: boolean; attributes: { pitfall: string } }[];
}

export function update({ trajectories }: Batch, { harnessDir }: { harnessDir: string }): void {
  const failure = trajectories.find(({ success }) => !success);
  if (failure === undefined) return;
  appendFileSync(join(harnessDir, "lessons.md"), `- Mind ${failure.attributes.pitfall}.\n`);
}
