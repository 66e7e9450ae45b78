import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join, resolve } from "node:path";
import { SlotpoolError } from "@slotpool/protocol";
import { didYouMean } from "./refusals.ts";
import { SETA_DATASETS } from "./seta-datasets.ts";

function cloneCommand(label: string, repo: string, subfolder: string | undefined): string {
  const name = basename(repo);
  const clone = `git clone ${repo} dataset/${name}`;
  return subfolder ? `${clone} && ln -s ${name}/${subfolder} dataset/${label}` : clone;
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

  const source = SETA_DATASETS.get(dataset);
  throw new SlotpoolError(
    "invalid_config",
    source
      ? `Dataset "${dataset}" is not at ${labelPath}, and slotpool does not download labels. ` +
          `With Git LFS installed, run: ${cloneCommand(dataset, source.repo, source.subfolder)}`
      : `Dataset "${dataset}" is not at ${path}${isLabel ? ` or ${labelPath}` : ""}. ` +
          "Give a folder of tasks, one task's folder or a YAML file." +
          didYouMean(dataset, SETA_DATASETS.keys()),
  );
}
