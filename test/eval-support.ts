import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir, writeTree } from "./support/temp.ts";

export const ORACLE = "terminal_env.agent.agent=oracle";

/** A short-form task that passes once /tmp/answer holds "done". */
export function shortTask(name: string, fields: object = {}) {
  const task = {
    name,
    description: `Solve ${name}.`,
    image: BASE_IMAGE,
    run_tests: "cat /tmp/answer",
    expected_output: "done",
    solution: "echo done > /tmp/answer",
    ...fields,
  };
  return { [`tasks/${name}.yaml`]: JSON.stringify(task) };
}

/** A working folder with `files` in it, and the arguments that send an eval's output to `out`. */
export function workspace(files: Record<string, string>) {
  const cwd = writeTree(tempDir(), files);
  const args = ["eval", "dataset=tasks", "trial_name=run", "n_trajs=1"];
  return { cwd, args, out: join(cwd, "outputs/eval/eval/run") };
}

export function onPool(envType: string, url: string) {
  if (envType === "docker") return [];
  const config = envType === "farm" ? "eval_farm" : "eval_remote";
  return ["--config", config, `terminal_env.runtime.scheduler_url=${url}`];
}

/** A model that solves short tasks, but does not answer about one while that is held. */
export async function heldModel(heldTasks: string[]) {
  const holds = new Map(heldTasks.map((name) => [name, new AbortController()]));
  const started: string[] = [];
  const model = await startScriptedModel(async ({ body, turn }) => {
    if (turn > 0) return { content: "Done." };
    const name = /Solve (\w+)/.exec(JSON.stringify(body))?.[1] ?? "";
    started.push(name);
    const signal = holds.get(name)?.signal;
    if (signal?.aborted === false) await new Promise((go) => signal.addEventListener("abort", go));
    return { calls: [["shell_exec", { id: "a", command: "echo done > /tmp/answer" }]] };
  });
  onTestFinished(() => model.stop());
  return { url: model.url, started, release: (name: string) => holds.get(name)?.abort() };
}

export const readJson = (...parts: string[]) => JSON.parse(readFileSync(join(...parts), "utf8"));

/** The run_info.json of each finished rollout, in the order of their folders. */
export function runInfos(out: string) {
  const trials = join(out, "trials");
  return (existsSync(trials) ? readdirSync(trials).sort() : [])
    .filter((uid) => existsSync(join(trials, uid, "run_info.json")))
    .map((uid) => readJson(trials, uid, "run_info.json"));
}

/** Every file under a folder, as one text. */
export function allText(folder: string) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => readFileSync(join(entry.parentPath, entry.name), "latin1"))
    .join("\n");
}

/** A Harbor task with an image of its own, so that its containers can be told from any others. */
export function markedTask(name: string) {
  const label = `eval-test=${randomUUID()}`;
  const list = async (...args: string[]) =>
    (await docker(...args, "--quiet", "--filter", `label=${label}`)).split("\n").filter(Boolean);
  return {
    files: {
      [`tasks/${name}/task.toml`]: 'version = "1.0"\n',
      [`tasks/${name}/instruction.md`]: `Solve ${name}.`,
      [`tasks/${name}/environment/Dockerfile`]: `FROM ${BASE_IMAGE}\nLABEL ${label}\n`,
      [`tasks/${name}/tests/test.sh`]:
        "#!/bin/bash\ngrep -c done /tmp/answer > /logs/verifier/reward.txt\n",
    },
    containers: () => list("ps", "--all"),
    async removeImage() {
      for (const image of new Set(await list("images"))) await docker("rmi", "--force", image);
    },
  };
}
