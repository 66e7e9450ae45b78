import { fileURLToPath } from "node:url";
import { slotpool } from "../support/cli.ts";
import { offline } from "./support.ts";

/** It keeps a count in memory, so a resume must save and load it, and repeat no update. */
const METHOD = `import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
let count;
export const initialize = () => { count = 0; };
export const save = ({ stateDir }) => writeFileSync(stateDir + "/count", count + " updates");
export const load = ({ stateDir }) => { count = parseInt(readFileSync(stateDir + "/count", "utf8")); };
export function update({ trajectories }, { harnessDir }) {
  const { attributes } = trajectories.find((it) => !it.success);
  appendFileSync(harnessDir + "/lessons.md", ++count + ". Mind " + attributes.pitfall + ".\\n");
}`;

/** Two batches, with a replay after the first and a validation after the second. */
export const twoBatches = (): string =>
  offline(
    { schedule: { batch_size: 6 }, baseline: { module: "counting.mjs" } },
    { "counting.mjs": METHOD },
  );

export const preloading = (name: string) => ({
  NODE_OPTIONS: `--require ${JSON.stringify(fileURLToPath(new URL(name, import.meta.url)))}`,
});

/** The exit code is null if it was killed. See kill-at.cjs for `killAt`. */
export function resume(file: string, runDir: string, killAt?: string, how = ["--resume"]) {
  const env = killAt ? { ...preloading("kill-at.cjs"), KILL_AT: killAt } : {};
  return slotpool(["evolve", "train", file, "--run-dir", runDir, ...how], { env });
}
