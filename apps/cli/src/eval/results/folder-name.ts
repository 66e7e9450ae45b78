import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { inertFileName } from "../../terminal/inert.ts";
import type { EvalConfig } from "../config/schema.ts";

/** Where an eval would like to write, and whether `_2`, `_3`… will do if that is taken. */
export interface FolderChoice {
  path: string;
  mayNumber: boolean;
}

export function chooseFolder(config: EvalConfig, resumed: string | undefined): FolderChoice {
  if (resumed !== undefined) return { path: `${resolve(resumed)}_resume`, mayNumber: true };
  const name = config.trial_name || automaticName(config, new Date());
  return {
    path: resolve(config.output_dir, config.experiment_name, name),
    mayNumber: config.trial_name === "",
  };
}

function automaticName({ terminal_env: { model, agent } }: EvalConfig, now: Date): string {
  const subject = model?.model_type.split("/").findLast(Boolean) ?? agent.agent;
  const local = new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString();
  const stamp = local.slice(0, 19).replace(/[-:]/g, "").replace("T", "_");
  return `${inertFileName(subject.replaceAll(":", "-"))}_${stamp}`;
}

/** The first path of the choice that is not taken. */
export function freePath({ path, mayNumber }: FolderChoice): string {
  if (!existsSync(path)) return path;
  if (!mayNumber) {
    throw new SlotpoolError(
      "invalid_config",
      `The output folder ${path} exists already. Choose another trial_name, or finish that eval ` +
        "with --resume.",
    );
  }
  let number = 2;
  while (existsSync(`${path}_${number}`)) number++;
  return `${path}_${number}`;
}

/** Makes a folder that no other eval has, even one that starts at the same moment. */
export async function claimFolder(choice: FolderChoice): Promise<string> {
  for (;;) {
    const path = freePath(choice);
    try {
      await mkdir(dirname(path), { recursive: true });
      await mkdir(path);
      return path;
    } catch (error) {
      if (existsSync(path)) continue;
      throw new SlotpoolError(
        "invalid_config",
        `Cannot create the output folder ${path} (${messageOf(error)}). Set output_dir to a ` +
          "folder that you can write to.",
        { cause: error },
      );
    }
  }
}
