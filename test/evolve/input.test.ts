import { appendFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { findCheckpoint, loadExperiment, planOf, planWarnings } from "@slotpool/evolve";
import { describe, expect, test } from "vitest";
import { agentActor, updateActor } from "../../apps/cli/src/evolve/actors.ts";
import { findTasks } from "../../apps/cli/src/evolve/tasks.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { classPath, contentOf, EXAMPLES, offline, readJson, trainHere } from "./support.ts";

const SHORT = { schedule: { train_size: 1 } };
const split = (train: string[], val: string[]) => ({
  "split.json": JSON.stringify({ splits: { train, val, test: ["quoting-4", "bulk-load"] } }),
});
const finalView = (view: object) => ({ evaluation_strategy: { final_test_views: [view] } });
const FROZEN = { dataloader: { batch_plan_path: "plan.json" } };
const frozen = (final: object, more = {}) => ({
  "plan.json": JSON.stringify({
    train_batches: [["quoting-1"], ["quoting-1"], ["quoting-1"]],
    views: { update_validation: ["quoting-3"], replay: ["quoting-1"], final, ...more },
  }),
});
const FINAL = { id_test: ["quoting-4"], ood_test: ["bulk-load"] };

test.each<[RegExp, object, Record<string, string>?]>([
  [
    /view id_test that are outside the split test: quoting-1/,
    FROZEN,
    frozen({ ...FINAL, id_test: ["quoting-1"] }),
  ],
  [
    /view update_validation that are outside the split val/,
    FROZEN,
    frozen(FINAL, { update_validation: ["quoting-1"] }),
  ],
  [
    /view replay that are outside the split train/,
    FROZEN,
    frozen(FINAL, { replay: ["quoting-4"] }),
  ],
  [/lacks the config's final view ood_test/, FROZEN, frozen({ id_test: ["quoting-4"] })],
  [
    /^(?!.*sk-written).*models.update_model.api_key .* api_key_env/,
    { baseline: { ...classPath("ACE"), models: { update_model: { api_key: "sk-written" } } } },
  ],
  [
    /local_dir .* is a file/,
    { baseline: { ...classPath("ACE"), state: { local_dir: "tasks.json" } } },
  ],
  [/overlap: quoting-1 is in both train and val/, {}, split(["quoting-1"], ["quoting-1"])],
  [/under val, has unknown task ids: nope/, {}, split(["quoting-1"], ["nope"])],
  [/update_validation .* is empty: the split val has no task/, {}, split(["quoting-1"], [])],
  [
    /view ood .* is empty: its filter wants domain to be "web"/,
    finalView({ name: "ood", filter: { domain: "web" } }),
  ],
  [/data:\/\/, but SEAGYM_DATA_ROOT is not set/, { task_dataset: { path: "data://tasks.json" } }],
  [
    /results:\/\/, but SEAGYM_RESULTS_ROOT is not set/,
    { dataloader: { batch_plan_path: "results://p.json" } },
  ],
  [
    /reads the variable NOWHERE, which is not set/,
    { split_manifest: { path: "$NOWHERE/split.json" } },
  ],
  [
    /trains on tasks outside the split train: quoting-4/,
    { dataloader: { batch_plan_path: "plan.json" } },
    { "plan.json": '{"train_batches": [["quoting-4"]], "views": {}}' },
  ],
  [/seagym.baselines:GEPABaseline, which slotpool does not have/, { baseline: classPath("GEPA") }],
  [
    /my.agents:Agent, which slotpool does not have/,
    { rollout_agent: { class_path: "my.agents:Agent" } },
  ],
  [/backend.name .* is modal/, { backend: { name: "modal" } }],
  [/backend.env .* is daytona/, { backend: { name: "harbor", env: "daytona" } }],
  [/unknown metric speed/, { metrics: { primary: ["speed"] } }],
  [/schedule.* Unrecognized key: "epochs"/, { schedule: { epochs: 2 } }],
  [/schedule.batch_size .* at least 1/, { schedule: { batch_size: 0 } }],
  [/tasks.json.* is not valid JSON/, {}, { "tasks.json": '{"tasks": [' }],
  [/method.ts is not a method/, {}, { "method.ts": "export const learn = 1;" }],
])("is refused before the run's folder is made: %s", async (message, sections, files) => {
  const runDir = join(tempDir(), "run");
  await expect(trainHere(offline(sections, files), { runDir })).rejects.toThrow(message);
  expect(existsSync(runDir)).toBe(false);
});

test.each<[RegExp, object, Record<string, string>?]>([
  [/^$/, FROZEN, frozen(FINAL)],
  [/^$/, { dataloader: { batching_strategy: "stratified", stratify_by: ["attributes.pitfall"] } }],
  [/^$/, finalView({ name: "all", selection: "fixed" })],
  [
    /view id_test has tasks outside its filter: bulk-load/,
    FROZEN,
    frozen({ ...FINAL, id_test: ["bulk-load"] }),
  ],
  [
    /view more, which the config does not .* outside the split test: quoting-1/,
    FROZEN,
    frozen({ ...FINAL, more: ["quoting-1"] }),
  ],
  [
    /local_dir is .*strat, which does not exist/,
    { baseline: { ...classPath("ACE"), state: { local_dir: "strat" } } },
  ],
  [
    /stratify_by has domain, which no training task has/,
    { dataloader: { batching_strategy: "stratified", stratify_by: ["domain"] } },
  ],
  [/stratify_by has no effect/, { dataloader: { stratify_by: ["attributes.domain"] } }],
  [
    /final_test_views\[0\].filters has no effect/,
    finalView({ name: "ood", filters: { domain: "data" } }),
  ],
  [
    /attempt_modes has valdation, which is no mode/,
    { rollout_agent: { config: { attempt_modes: ["valdation"] } } },
  ],
])("the warnings match %s", (message, sections, files) => {
  const experiment = loadExperiment(offline(sections, files), {});
  const warnings = [...experiment.warnings, ...planWarnings(experiment, planOf(experiment))];
  expect(warnings.join(" ")).toMatch(message);
});

test("anchors lead to their roots", () => {
  const root = dirname(offline());
  const file = offline({
    task_dataset: { path: "data://tasks.json" },
    split_manifest: { path: "repo://split.json" },
    dataloader: { batch_plan_path: "results://plan.json" },
  });
  const env = { SEAGYM_DATA_ROOT: root, SEAGYM_REPO_ROOT: root, SEAGYM_RESULTS_ROOT: "/results" };
  expect(loadExperiment(file, env)).toMatchObject({
    index: { path: join(root, "tasks.json") },
    batchPlanPath: "/results/plan.json",
  });
});

describe("an existing run", () => {
  test("is left as it is by a fresh run, and by a resume with another config or index", async () => {
    const file = offline(SHORT);
    const { runDir } = await trainHere(file);
    const before = contentOf(runDir);
    await expect(trainHere(file, { runDir })).rejects.toThrow(/is not empty.* --resume/);
    const resuming = (other: string) => expect(trainHere(other, { runDir, resume: true })).rejects;
    await resuming(offline({ ...SHORT, seed: 2 })).toThrow("config.seed (was 1, is 2)");
    const index = readFileSync(join(file, "../tasks.json"), "utf8").replace(
      '"deduplication"',
      '"other"',
    );
    await resuming(offline(SHORT, { "tasks.json": index })).toThrow("task_index.daily-rollup");
    expect(contentOf(runDir)).toEqual(before);
  });

  test.each<[RegExp, (folder: string) => void]>([
    [
      /is not valid JSON/,
      (folder) => writeFileSync(join(folder, "checkpoint.json"), '{"checkpoint'),
    ],
    [
      /baseline_state, is missing/,
      (folder) => rmSync(join(folder, "baseline_state"), { recursive: true }),
    ],
    [
      /has been changed/,
      (folder) => appendFileSync(join(folder, "baseline_state/harness/lessons.md"), "!"),
    ],
  ])("with a broken checkpoint is neither resumed nor assessed: %s", async (why, damage) => {
    const file = offline(SHORT);
    const { runDir } = await trainHere(file);
    damage(join(runDir, "checkpoints/epoch_0001"));
    const message = new RegExp(`epoch_0001 is broken.*${why.source}`);
    await expect(trainHere(file, { runDir, resume: true })).rejects.toThrow(message);
    expect(() => findCheckpoint("epoch_0001", runDir)).toThrow(message);
  });

  test("is all that --overwrite empties", async () => {
    const runDir = writeTree(tempDir(), { "thesis.txt": "mine" });
    await expect(trainHere(offline(SHORT), { runDir, overwrite: true })).rejects.toThrow(
      "not a run's folder",
    );
    expect(contentOf(runDir)).toEqual({ "thesis.txt": "mine" });
    const earlier = await trainHere(offline(SHORT));
    await trainHere(offline({ ...SHORT, seed: 2 }), { runDir: earlier.runDir, overwrite: true });
    expect(readJson(earlier.runDir, "inputs/batch_plan.json").seed).toBe(2);
  });
});

// These only read settings: no address here is called.
describe("models", () => {
  const env = { DEEPSEEK_API_KEY: "deep", OWN_KEY: "own" };
  const own = { model: "Qwen/Qwen3", api_base: "http://own.invalid/v1", api_key_env: "OWN_KEY" };
  const experimentOf = (rollout_model?: object, update_model?: object, more = {}) =>
    loadExperiment(
      offline({
        backend: { name: "harbor" },
        rollout_agent: { models: { rollout_model } },
        baseline: { ...classPath("ACE"), models: { update_model } },
        ...more,
      }),
      env,
    );

  test.each([
    [undefined, "Qwen/Qwen3", own.api_base, "own"],
    [{ model: "big/one" }, "big/one", own.api_base, "own"],
    [
      { model: "big", api_base: "http://other.invalid/v1" },
      "big",
      "http://other.invalid/v1",
      undefined,
    ],
    [
      { model: "deepseek/deepseek-chat", provider: "deepseek" },
      "deepseek-chat",
      "https://api.deepseek.com/v1",
      "deep",
    ],
  ])("the update model %j has its own server's key", (entry, name, url, modelApiKey) => {
    const { settings } = updateActor(experimentOf(own, entry), {}, env) ?? {};
    expect(settings?.rollout.agent).toMatchObject({ model: { name, url } });
    expect(settings?.secrets.modelApiKey).toBe(modelApiKey);
  });

  test("a key must be in a variable that is set", () => {
    expect(() => agentActor(experimentOf(own), {}, {})).toThrow("OWN_KEY, which is not set");
    const written = experimentOf(own, undefined, {
      terminal_env: { model: { api_key: "sk-written" } },
    });
    expect(() => agentActor(written, {}, env)).toThrow("holds a key");
  });
});

describe("tasks", () => {
  const env = { MODEL_NAME: "some", MODEL_URL: "http://own.invalid/v1" };
  const find = (file: string) => {
    const experiment = loadExperiment(file, env);
    const ids = Object.values(experiment.split.splits).flat();
    return findTasks(experiment, ids, agentActor(experiment, {}, env), env);
  };

  test("of the example for a real model are all found", async () => {
    expect((await find(join(EXAMPLES, "real-model/experiment.json"))).byId.size).toBe(10);
  });

  test("with no files are named", async () => {
    const file = offline({
      backend: { name: "harbor" },
      rollout_agent: { config: { agent: "oracle" } },
    });
    await expect(find(file)).rejects.toThrow(
      /27 cannot be run:\n {2}quoting-1: its source has no local_path/,
    );
  });
});
