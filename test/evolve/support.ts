import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import * as evolve from "@slotpool/evolve";
import { tempDir, writeTree } from "../support/temp.ts";

export const EXAMPLES = fileURLToPath(new URL("../../examples/evolve", import.meta.url));

export const classPath = (name: string) => ({ class_path: `seagym.baselines:${name}Baseline` });

export const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), "utf8"));

export function records(runDir: string, name: string) {
  const text = readFileSync(join(runDir, "records", `${name}.jsonl`), "utf8");
  return text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** The config's path in a copy of the offline example, with these sections and files replaced. */
export function offline(sections: object = {}, files: Record<string, string> = {}): string {
  const folder = tempDir();
  cpSync(join(EXAMPLES, "offline"), folder, { recursive: true });
  const file = join(folder, "experiment.json");
  writeFileSync(file, JSON.stringify({ ...readJson(file), ...sections }));
  writeTree(folder, files);
  return file;
}

/** Every file of a run by its path, without the times at which checkpoints were made. */
export function contentOf(runDir: string) {
  const names = readdirSync(runDir, { recursive: true, encoding: "utf8" });
  const read = (name: string) =>
    readFileSync(join(runDir, name), "utf8").replace(/"created_at": ?"[^"]+"/g, "");
  return Object.fromEntries(
    names.filter((name) => statSync(join(runDir, name)).isFile()).map((name) => [name, read(name)]),
  );
}

interface Options extends Partial<evolve.StartRequest> {
  method?: evolve.Method;
  chat?(messages: evolve.Message[]): string;
  environment?: evolve.Environment;
}

/** Trains in this process, by default on the deterministic backend. */
export async function trainHere(file: string, options: Options = {}) {
  const { runDir = tempDir(), chat = () => "" } = options;
  const experiment = evolve.loadExperiment(file, {});
  const plan = evolve.planOf(experiment);
  const method = options.method ?? (await evolve.openMethod(experiment)).method;
  const description = evolve.describeRun("train", experiment, plan, {});
  const start = evolve.decideStart(description, experiment, { ...options, runDir });
  const run = {
    ...{ experiment, plan, signal: new AbortController().signal, say() {} },
    journal: evolve.openRun(start, experiment, plan),
    environment: options.environment ?? evolve.deterministicEnvironment(experiment.agent.id),
  };
  const services: evolve.Services = {
    chat: async (messages) => ({ text: chat(messages), cost: { total_tokens: 10 } }),
    edit: () => Promise.reject(new Error("This run has no sandbox.")),
  };
  await evolve.train({ ...run, method, services });
  return { runDir, plan, ...evolve.writeReports(run) };
}
