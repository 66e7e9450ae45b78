import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { DEVELOPMENT_KEY } from "@slotpool/protocol";
import { unpackFolder } from "@slotpool/store";
import { loadDataset } from "@slotpool/tasks";
import { BASE_IMAGE } from "./docker.ts";
import { tempDir, writeTree } from "./temp.ts";

export function clientOf(url: string) {
  return new SchedulerClient({ url, apiKey: DEVELOPMENT_KEY });
}

/** The files of a Harbor task whose verifier is `script`. */
export function harborTask(script: string, { toml = "", dockerfile = "", files = {} } = {}) {
  return {
    "task.toml": `version = "1.0"\n${toml}`,
    "instruction.md": "Do the task.",
    "environment/Dockerfile": `FROM ${BASE_IMAGE}\nWORKDIR /app\n${dockerfile}`,
    "tests/test.sh": `#!/bin/bash\n${script}\n`,
    ...files,
  };
}

/** A verifier's last line: 1 if `condition` holds, else 0. */
export function rewardIf(condition: string) {
  return `if ${condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt`;
}

/** Submits one run, with a group for each task, given as its files. */
export async function submit(scheduler, tasks, { config, secrets, rollouts = 1 }) {
  const groups = [];
  for (const files of tasks) {
    const folder = join(tempDir(), "task");
    writeTree(folder, files);
    const [source] = (await loadDataset(folder)).tasks;
    groups.push({ task: await source.pack(scheduler.blobs), rollouts });
  }
  const runId = randomUUID();
  await scheduler.submitRun(runId, { config, secrets, groups });
  return runId;
}

/** Waits for a run's results, in the order of its groups. `read` gives a file of the rollout. */
export async function collect(scheduler, runId: string) {
  const results = [];
  for await (const page of scheduler.follow(runId)) {
    for (const { result, files, ...recorded } of page.results) {
      const folder = tempDir();
      if (files) await unpackFolder(await scheduler.blobs.open(files), folder);
      const read = (name: string) => readFileSync(join(folder, name), "utf8");
      results.push({ ...recorded, ...result, folder, read });
    }
  }
  return results.sort((a, b) => a.group - b.group || a.index - b.index);
}
