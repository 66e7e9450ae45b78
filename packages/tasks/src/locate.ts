import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { SlotpoolError } from "@slotpool/protocol";
import { didYouMean } from "./refusals.ts";

const SETA_DATASETS_URL = "https://huggingface.co/datasets/camel-ai";
const SYNTH = "seta-env-seed2synth-synth";
const SYNTH_FOLDERS = ["nl2bash", "stack_overflow", "unix_linux_se"];
const SETA_LABELS = [
  "seta-env-harbor",
  "seta-env-v2",
  "seta-env-final",
  "tbench-tasks_migrated",
  "terminal-bench-2.0",
  "terminal-bench-core_migrated",
  "terminal-bench-core-0.1.1_migrated",
  ...SYNTH_FOLDERS.map((folder) => `${SYNTH}-${folder}`),
];

function cloneCommand(label: string): string {
  const folder = SYNTH_FOLDERS.find((name) => label === `${SYNTH}-${name}`);
  return folder === undefined
    ? `git clone ${SETA_DATASETS_URL}/${label} dataset/${label}`
    : `git clone ${SETA_DATASETS_URL}/${SYNTH} dataset/${SYNTH} && ` +
        `ln -s ${SYNTH}/${folder} dataset/${label}`;
}

/** The absolute path that a dataset's path or label stands for. */
export function locateDataset(dataset: string): string {
  if (dataset.trim() === "") {
    throw new SlotpoolError("invalid_config", "No dataset is named. Give one, as dataset=./tasks.");
  }
  const path = resolve(dataset.startsWith("~/") ? join(homedir(), dataset.slice(2)) : dataset);
  if (existsSync(path)) return path;

  const isLabel = /^\w[\w.-]*$/.test(dataset);
  const labelPath = resolve("dataset", dataset);
  if (isLabel && existsSync(labelPath)) return labelPath;

  throw new SlotpoolError(
    "invalid_config",
    SETA_LABELS.includes(dataset)
      ? `Dataset "${dataset}" is not at ${labelPath}, and slotpool does not download labels. ` +
          `With Git LFS installed, run: ${cloneCommand(dataset)}`
      : `Dataset "${dataset}" is not at ${path}${isLabel ? ` or ${labelPath}` : ""}. ` +
          "Give a folder of tasks, one task's folder or a YAML file." +
          didYouMean(dataset, SETA_LABELS),
  );
}
