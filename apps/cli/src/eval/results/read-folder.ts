// Reads an output folder back, be it ours or SETA's.
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { RUN_INFO_FILE, STATE_FILE, TRIALS_FOLDER } from "./files.ts";
import type { KeptTrial } from "./output-folder.ts";
import { Row } from "./run-info.ts";
import { EvalState } from "./state.ts";

/** SETA's folders have none. */
export async function readState(folder: string): Promise<EvalState | undefined> {
  const file = join(folder, STATE_FILE);
  if (!existsSync(file)) return undefined;
  try {
    return EvalState.parse(JSON.parse(await readFile(file, "utf8")));
  } catch {
    throw new SlotpoolError(
      "invalid_config",
      `${file} is damaged, or from a newer slotpool. Upgrade. Without the file, a resume runs ` +
        "over the whole dataset.",
    );
  }
}

/** The finished trials. One that cannot be read counts as unfinished. */
export async function readTrials(
  outputFolder: string,
  warn: (problem: string) => void,
): Promise<KeptTrial[]> {
  const trials: KeptTrial[] = [];
  for await (const { row, folder } of trialsIn(outputFolder, warn)) trials.push({ row, folder });
  return trials;
}

/** As `readTrials`, with the whole of each run_info.json. */
export async function* trialsIn(
  outputFolder: string,
  warn: (problem: string) => void,
): AsyncIterable<KeptTrial & { json: unknown }> {
  const root = join(outputFolder, TRIALS_FOLDER);
  for (const name of existsSync(root) ? (await readdir(root)).sort() : []) {
    const folder = join(root, name);
    const file = join(folder, RUN_INFO_FILE);
    if (!existsSync(file)) continue;
    try {
      const json: unknown = JSON.parse(await readFile(file, "utf8"));
      const row = Row.safeParse(json).data;
      if (row === undefined) throw new Error("its fields are not a rollout's");
      yield { row, folder, json };
    } catch (error) {
      warn(`Cannot read ${file} (${messageOf(error)})`);
    }
  }
}
