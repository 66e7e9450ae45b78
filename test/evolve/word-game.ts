// An experiment on real sandboxes. A task passes only if the agent writes the right word, and the
// scripted model knows a word only from the harness. Only the training task's sandbox shows it.
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { slotpool } from "../support/cli.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { type Reply, type ScriptedRequest, startScriptedModel } from "../support/scripted-model.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { readJson, records } from "./support.ts";

export const IDS = { train: "set/practice", val: "set/midterm", test: "set/exam" };

export const shell = (command: string): Reply => ({
  calls: [["shell_exec", { id: "a", command }]],
});
export const json = (value: object): Reply => ({ content: JSON.stringify(value) });

const EDIT = `cd /workspace && mkdir -p harness/tools &&
printf '#!/bin/sh\\n# Writes the answer.\\necho %s > /answer\\n' $(grep -rhoP 'The word is \\K\\w+' evidence) > harness/tools/answer &&
echo "{\\"changes\\": [{\\"files\\": [\\"tools/answer\\"], \\"docker\\": \\"$(ls /.dockerenv)\\"}]}" > change_manifest.json`;

export const textOf = (body: ScriptedRequest["body"]): string => JSON.stringify(body.messages);

export function script({ body, turn }: ScriptedRequest): Reply {
  const text = textOf(body);
  const word = /The word is (\w+)/.exec(text)?.[1];
  const lesson = `The word is ${word}.`;
  switch (/You are the (\w+)/.exec(text)?.[1]) {
    case "reflector":
      return json({ lesson });
    case "curator":
      return json({ operations: [{ op: "add", insight: lesson }] });
    case "summarizer":
      return { content: lesson };
    case "comparer":
      return json({ operations: [{ op: "add", lesson }] });
    case "reviewer":
      return json({ operations: [] });
    case "editor":
      return turn === 0 ? shell(EDIT) : { content: "Done." };
  }
  if (turn > 0) return { content: "Done." };
  const tool = /\/harness\/tools\/\w+/.exec(text)?.[0];
  return shell(tool ?? `echo ${word} > /answer; cat /hint`);
}

export async function setUp(
  runtime: string,
  sections: object,
  { answer = script, files = {}, agent = {}, schedulerUrl = "" } = {},
) {
  const model = await startScriptedModel(answer);
  onTestFinished(() => model.stop());
  const task = (id: string) =>
    JSON.stringify({
      description: `Write the word to /answer, for ${id}.`,
      image: BASE_IMAGE,
      setup: id === IDS.train ? "echo The word is swordfish > /hint" : "",
      run_tests: "cat /answer",
      expected_output: "swordfish",
    });
  const ids = Object.values(IDS);
  const prices = { usd_per_million_tokens: { input: 1000, output: 2000 } };
  const folder = writeTree(tempDir(), {
    ...Object.fromEntries(ids.map((id) => [`${id}.yaml`, task(id)])),
    "tasks.json": JSON.stringify({
      tasks: ids.map((id) => ({
        task_id: id,
        source: { local_path: `${id}.yaml` },
        attributes: {},
      })),
    }),
    "split.json": JSON.stringify({
      splits: { train: [IDS.train], val: [IDS.val], test: [IDS.test] },
    }),
    "experiment.json": JSON.stringify({
      task_dataset: { path: "tasks.json" },
      split_manifest: { path: "split.json" },
      backend: { name: "harbor", env: runtime },
      rollout_agent: {
        config: agent,
        models: { rollout_model: { model: "scripted", api_base: model.url, ...prices } },
      },
      terminal_env: { model: { max_retries: 0 }, runtime: { max_attempts: 2 } },
      evaluation_strategy: { final_test_views: [{ name: "id_test" }] },
      metrics: { cost: [] },
      ...sections,
    }),
    ...files,
  });
  const runDir = join(folder, "run");
  const args = [
    "evolve",
    "train",
    join(folder, "experiment.json"),
    "--run-dir",
    runDir,
    ...(schedulerUrl ? ["--scheduler", schedulerUrl] : []),
  ];
  return { model, runDir, args };
}

export async function finish(args: string[], runDir: string, code = 0) {
  const result = await slotpool(args);
  expect(result.code, result.stderr).toBe(code);
  const points = records(runDir, "evaluation_points");
  return {
    metrics: readJson(runDir, "metrics.json"),
    label: points.find((it) => it.type === "update_validation")?.update_assessment.label,
  };
}
