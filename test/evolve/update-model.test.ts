import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { runExperiment } from "../../apps/cli/src/evolve/run-experiment.ts";
import { type Reply, startScriptedModel } from "../support/scripted-model.ts";
import { tempDir } from "../support/temp.ts";
import { classPath, offline, readJson, records } from "./support.ts";

const SHORT = { schedule: { train_size: 1 } };
const ENTRY = { model: "$TEST_MODEL", api_base: "$TEST_URL", api_key_env: "TEST_KEY" };
const ACE = { ...SHORT, baseline: { ...classPath("ACE"), models: { update_model: ENTRY } } };

afterEach(() => void vi.unstubAllEnvs());

async function serve(reply: Reply) {
  const model = await startScriptedModel(() => reply);
  onTestFinished(() => model.stop());
  vi.stubEnv("TEST_MODEL", "first");
  vi.stubEnv("TEST_URL", model.url);
  vi.stubEnv("TEST_KEY", "sk-of-the-test");
  return model;
}

const run = (kind: "train" | "eval", file: string, flags: object) =>
  runExperiment(kind, file, { outputDir: tempDir(), ...flags });

test("another update model is refused on a resume and from a checkpoint, but not in an eval", async () => {
  await serve({ content: '{"lesson": "x", "operations": []}' });
  const [file, runDir] = [offline(ACE), tempDir()];
  await run("train", file, { runDir });
  expect(await run("train", file, { runDir, resume: true })).toBe(0);
  vi.stubEnv("TEST_MODEL", "second");
  const checkpoint = join(runDir, "checkpoints/initial");
  const change = 'update_model.name (was "first", is "second")';
  await expect(run("train", file, { runDir, resume: true })).rejects.toThrow(change);
  await expect(run("train", file, { checkpoint })).rejects.toThrow(change);
  expect(await run("eval", file, { runDir, checkpoint })).toBe(0);
});

test("a prompt that is too long is sent once, and the update records the remedy", async () => {
  const message = "This model's maximum context length is 4096 tokens.";
  const model = await serve({
    status: 400,
    body: { error: { message, code: "context_length_exceeded" } },
  });
  const runDir = tempDir();
  await run("train", offline(ACE), { runDir });
  expect(model.requests).toHaveLength(1);
  expect(records(runDir, "agent_updates")[0].summary).toMatchObject({
    status: "error",
    metrics: { num_overflows: 1, num_unusable_replies: 0 },
    logs: { error: expect.stringMatching(/context was too small.*lower max_reasoning_chars/) },
  });
});

test.each([
  ["first", undefined],
  ["first-large", { update_model: { model: "$TEST_MODEL-large" } }],
])("a program is told of the update model %s, but not its key", async (name, models) => {
  const { url } = await serve({});
  const file = offline({
    ...SHORT,
    baseline: { command: ["sh", "-c", "cat > call.json"], models },
    rollout_agent: { models: { rollout_model: ENTRY } },
  });
  await run("train", file, {});
  const call = readJson(file, "../call.json");
  expect(call.models).toMatchObject({
    update_model: { model: name, api_base: url, api_key_env: "TEST_KEY" },
  });
  expect(JSON.stringify(call)).not.toContain("sk-of-the-test");
});
