import { readFileSync } from "node:fs";
import { join } from "node:path";
import { findCheckpoint } from "@slotpool/evolve";
import { afterAll, beforeAll, expect, test } from "vitest";
import { slotpool, spawnSlotpool } from "../support/cli.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { startPool } from "../support/pool.ts";
import { type Reply, type ScriptedRequest, USAGE } from "../support/scripted-model.ts";
import { classPath, records } from "./support.ts";
import { finish, IDS, json, script, setUp, textOf } from "./word-game.ts";

let pool: Awaited<ReturnType<typeof startPool>>;
beforeAll(async () => {
  pool = await startPool({ slots: 3 });
});
afterAll(() => pool?.stop());

const onPool: typeof setUp = (runtime, sections, options) =>
  setUp(runtime, sections, { ...options, schedulerUrl: pool.url });

function expectLearned(
  { metrics, label }: Awaited<ReturnType<typeof finish>>,
  requests: ScriptedRequest["body"][],
) {
  expect(label).toBe("beneficial");
  expect(metrics.success_rate).toMatchObject({ train: 0, "id_test.A_0": 0, "id_test.A_T": 1 });
  // Every call is counted once, be it a rollout's or an update's.
  expect(metrics.tokens.overall.total_tokens).toBe(requests.length * USAGE.total_tokens);
  const ofUpdates = requests.map(textOf).filter((text) => /You are the/.test(text));
  expect(metrics.cost_usd.update.total).toBeCloseTo(ofUpdates.length * 0.12);
  expect(ofUpdates.join()).not.toMatch(/set\/(exam|midterm)/);
}

test("ACE learns on the local engine", async () => {
  const { model, runDir, args } = await setUp("docker", { baseline: classPath("ACE") });
  expectLearned(await finish(args, runDir), model.requests);
});

test("TF-GRPO learns on the pool, and a killed run pays for no finished rollout again", async () => {
  let held = 0;
  const isLast = (text: string) => text.includes(IDS.test) && text.includes("swordfish");
  const answer = (request: ScriptedRequest): Reply =>
    isLast(textOf(request.body)) && held++ === 0 ? "hang" : script(request);
  const { model, runDir, args } = await onPool(
    "remote_docker",
    { baseline: classPath("TFGRPO") },
    { answer },
  );
  const first = spawnSlotpool(args);
  // The two sides of the final view run at once: one ends while the other waits for the model.
  await expect.poll(first.output).toMatch(/E_1: [\s\S]*\[1\/2\]/);
  await expect.poll(() => held).toBe(1);
  expect((await slotpool([...args, "--resume"])).stderr).toContain("Another process is writing");
  first.child.kill("SIGKILL");
  await first.done;
  const result = await finish([...args, "--resume"], runDir);
  const hung = model.requests.find((body) => isLast(textOf(body)));
  expectLearned(
    result,
    model.requests.filter((body) => body !== hung),
  );
});

test("AHE learns a tool on the farm, with its editor in a sandbox", async () => {
  const baseline = { ...classPath("AHE"), config: { editor_image: BASE_IMAGE } };
  const { model, runDir, args } = await onPool("farm", { baseline });
  expectLearned(await finish(args, runDir), model.requests);
  expect(findCheckpoint("final", runDir).harness["tools/answer"]).toContain("echo swordfish");
  const [{ summary }] = records(runDir, "agent_updates");
  expect(summary.artifacts.change_manifest.changes).toEqual([
    { files: ["tools/answer"], docker: "/.dockerenv" },
  ]);
});

test("a harmful update shows as harmful", async () => {
  const baseline = { ...classPath("ACE"), state: { local_dir: "start" } };
  const answer = (request: ScriptedRequest): Reply =>
    textOf(request.body).includes("You are the curator")
      ? json({ operations: [{ op: "update", id: "S1", insight: "The word is herring." }] })
      : script(request);
  const skills = [{ id: "S1", insight: "The word is swordfish." }];
  const files = { "start/skillbook.json": JSON.stringify({ next_id: 2, skills }) };
  const { runDir, args } = await onPool("farm", { baseline }, { answer, files });
  const { metrics, label } = await finish(args, runDir);
  expect(label).toBe("harmful");
  expect(metrics).toMatchObject({ final_gain: { id_test: -1 }, forgetting_rate: { id_test: 1 } });
  expect(readFileSync(join(runDir, "reports/report.html"), "utf8")).toContain(
    'class="removed">-- [S1] The word is swordfish.',
  );
});

test("static keeps its harness, an outage stops the run, and no failure of ours is forgetting", async () => {
  let isDown = true;
  let refusals = 0;
  const answer = (request: ScriptedRequest): Reply => {
    const isRefused = textOf(request.body).includes(IDS.test) && (isDown || refusals++ === 0);
    return isRefused ? { status: 503, body: "Overloaded" } : script(request);
  };
  const sections = {
    baseline: { ...classPath("Static"), state: { local_dir: "start" } },
    evaluation_strategy: {
      update_validation: { enabled: false },
      final_test_views: [{ name: "id_test" }],
    },
  };
  const files = { "start/harness/lessons.md": "The word is swordfish." };
  const { runDir, args } = await onPool("remote_docker", sections, { answer, files });
  const stopped = await slotpool(args);
  expect(stopped).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/--resume[\s\S]*2 of 2 rollouts failed.*model_unreachable/),
  });
  isDown = false;
  const { metrics } = await finish([...args, "--resume"], runDir);
  expect(refusals).toBeGreaterThan(0);
  expect(metrics).toMatchObject({
    success_rate: { "id_test.A_0": 1, "id_test.A_T": 1 },
    forgetting_rate: { id_test: 0 },
  });
});
