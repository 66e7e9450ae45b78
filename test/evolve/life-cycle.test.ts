import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  deterministicEnvironment,
  type Environment,
  findCheckpoint,
  loadExperiment,
  type Method,
  planOf,
} from "@slotpool/evolve";
import { describe, expect, test } from "vitest";
import { classPath, contentOf, offline, readJson, records, trainHere } from "./support.ts";

const SHORT = { schedule: { train_size: 2, batch_size: 2 } };
const lessonsOf = (runDir: string) => findCheckpoint("final", runDir).harness["lessons.md"];
const labelsOf = (runDir: string) =>
  records(runDir, "evaluation_points").map((point) => point.update_assessment.label);

describe("the plan is the one that SEAGym 0.1.0 drew", () => {
  const { evaluation_strategy: strategy } = readJson(offline());
  const evaluation_strategy = { ...strategy, replay: { ...strategy.replay, replay_size: 2 } };
  const plan = (sections: object) =>
    planOf(loadExperiment(offline({ evaluation_strategy, ...sections }), {}));
  const sizes = { val_size: 2, test_size: 2 };

  test("over two epochs", () => {
    const schedule = { ...sizes, train_size: 5, batch_size: 3, num_epochs: 2 };
    expect(plan({ seed: 7, schedule })).toMatchObject({
      train_batches: [
        ["encodings-1", "timezones-1", "locking-2"],
        ["quoting-1", "symlinks-2"],
        ["encodings-1", "symlinks-2", "locking-2"],
        ["quoting-1", "timezones-1"],
      ],
      views: {
        final: { id_test: ["timezones-4", "locking-4"], ood_test: ["bulk-load", "daily-rollup"] },
        replay: ["symlinks-2", "encodings-1"],
        update_validation: ["quoting-3", "timezones-3"],
      },
    });
  });

  test("with stratified batches", () => {
    const schedule = { ...sizes, train_size: 9, batch_size: 4 };
    const dataloader = {
      batching_strategy: "stratified",
      stratify_by: ["attributes.pitfall"],
      drop_last: true,
    };
    expect(plan({ seed: 42, schedule, dataloader })).toMatchObject({
      train_batches: [
        ["permissions-1", "quoting-1", "symlinks-2", "timezones-1"],
        ["locking-2", "quoting-2", "symlinks-1", "timezones-2"],
      ],
      views: {
        final: { id_test: ["permissions-4", "quoting-4"], ood_test: ["bulk-load", "csv-import"] },
        replay: ["symlinks-1", "quoting-1"],
        update_validation: ["quoting-3", "symlinks-3"],
      },
    });
  });
});

test("the offline example learns, and its report shows how", async () => {
  const { runDir, metrics, report } = await trainHere(offline());
  expect(
    records(runDir, "evaluation_points").map((it) => `${it.evaluation_point_id} ${it.type}`),
  ).toEqual([
    "E_0 initial",
    "E_1 replay",
    "E_2 update_validation",
    "E_3 replay",
    "E_4 update_validation",
    "E_5 replay",
    "E_6 update_validation",
    "E_T final",
  ]);
  expect(metrics).toMatchObject({
    final_gain: { id_test: 1, ood_test: 0 },
    success_rate: { "id_test.A_0": 0, "id_test.A_T": 1, update_validation: 0.5 },
    update_validation_gain: { base: { E_2: 1 / 3, E_4: 2 / 3, E_6: 1 } },
    validation_supported_update_rate: { value: 1, num_updates: 3 },
    tokens: { overall: { total_tokens: 640_730 } },
  });
  const page = readFileSync(report, "utf8");
  for (const part of [
    "validation, batch 2: 0.333",
    "+1.000 [+0.292, +1.000]",
    "640,730",
    "+- Mind locking.",
  ]) {
    expect(page).toContain(part);
  }
  expect(page).not.toMatch(/<script|src=|href=|url\(/);
});

test("a method gets the training batches alone, even when replay draws on the test split", async () => {
  const { evaluation_strategy: strategy } = readJson(offline());
  const replay = { enabled: true, frequency: 1, source: "test" };
  const seen: string[][] = [];
  const method: Method = {
    update: ({ trajectories }) => void seen.push(trajectories.map((it) => it.task_id)),
  };
  const { plan } = await trainHere(offline({ evaluation_strategy: { ...strategy, replay } }), {
    method,
  });
  expect(seen).toEqual(plan.train_batches);
});

test("what a method writes is inert in the report", async () => {
  const method: Method = {
    update(_batch, { harnessDir }) {
      writeFileSync(join(harnessDir, "<i>.md"), "</pre><script>alert(1)</script>");
      return { status: "<b>" };
    },
  };
  const page = readFileSync((await trainHere(offline(SHORT), { method })).report, "utf8");
  expect(page).toContain("alert(1)");
  expect(page).not.toMatch(/<(script|i|b)>/);
});

test("a rollout that we lost is neither forgetting nor a lesson", async () => {
  const real = deterministicEnvironment("agent");
  const lost = { score: null, success: null, rewards: {}, error: "node_lost" };
  const environment: Environment = {
    ...real,
    run: async (jobs) =>
      (await real.run(jobs)).map((results, i) =>
        results.map((it) => {
          const mode = jobs[i]?.mode;
          return mode === "train" || (mode === "final" && it.task_id === "bulk-load")
            ? { ...it, ...lost }
            : it;
        }),
      ),
  };
  const { runDir, metrics, gains, unscored } = await trainHere(offline(SHORT), { environment });
  expect(metrics).toMatchObject({ forgetting_rate: { ood_test: 0 }, final_gain: { ood_test: 0 } });
  expect(gains.final.ood_test).toMatchObject({ tasks: 2, unpaired: 1 });
  expect(unscored).toBe(3);
  expect(lessonsOf(runDir)).toBeUndefined();
});

test("a run from another's checkpoint ends as that one did, against the same initial state", async () => {
  const file = offline({ schedule: { batch_size: 12, num_epochs: 2 } });
  const whole = await trainHere(file);
  const checkpoint = findCheckpoint("epoch_0001", whole.runDir);
  expect(contentOf((await trainHere(file, { checkpoint })).runDir)).toEqual(
    contentOf(whole.runDir),
  );
  await expect(trainHere(file, { checkpoint, runDir: whole.runDir })).rejects.toThrow(
    "has gone past epoch_0001",
  );
});

test("a method starts from baseline.state.local_dir", async () => {
  const baseline = { ...classPath("TFGRPO"), state: { local_dir: "start" } };
  const file = offline(
    { ...SHORT, baseline },
    { "start/experiences.json": '{"G0": "Mind quoting."}' },
  );
  expect((await trainHere(file)).metrics).toMatchObject({ mean_score: { "id_test.A_0": 1 / 6 } });
});

test.each([
  ["ACE", { op: "add", insight: "Mind locking." }],
  ["TFGRPO", { op: "add", lesson: "Mind locking." }],
])("%s keeps the lessons that it is seeded with", async (name, operation) => {
  const steps = [{ source: "agent", message: "Tried." }];
  const options = {
    chat: () => JSON.stringify({ lesson: "x", operations: [operation] }),
    environment: {
      ...deterministicEnvironment("agent"),
      transcriptOf: () => ({ instruction: "Do.", steps }),
    },
  };
  const from = (local_dir: string) => ({
    ...SHORT,
    baseline: { ...classPath(name), state: { local_dir } },
  });
  const seed = { "start/harness/lessons.md": "Mind quoting." };
  const { runDir, metrics } = await trainHere(offline(from("start"), seed), options);
  expect(metrics).toMatchObject({ mean_score: { "id_test.A_0": 1 / 6, "id_test.A_T": 2 / 6 } });
  // Seeded with its own state, it says nothing twice.
  const again = await trainHere(offline(from(findCheckpoint("final", runDir).stateDir)), options);
  expect(lessonsOf(again.runDir)).toBe(lessonsOf(runDir));
});

describe("a program", () => {
  const running = (command: string[], more = {}) =>
    trainHere(offline({ ...SHORT, baseline: { command, ...more } }));

  test("learns what the same method does as a module", async () => {
    const [program, module] = [
      await running(["python3", "method.py"]),
      await trainHere(offline(SHORT)),
    ];
    expect(lessonsOf(program.runDir)).toMatch(/Mind/);
    expect(program.metrics).toEqual(module.metrics);
    expect(labelsOf(program.runDir)).toContain("beneficial");
    expect(records(program.runDir, "agent_updates")[0].summary).toMatchObject({
      changed: true,
      metrics: { failures: 2 },
    });
  });

  test.each([
    ["exit 3", /failed to initialize: .* ended with exit code 3/],
    ["echo hello", /failed to update: it printed "hello", which is not one JSON object/],
    [`echo '{"changed": 3}'`, /changed in what the method's update returned/],
    ["sleep 60", /ran for over 1 s/],
  ])("stops the run with its cause: %s", async (script, message) => {
    const timeout_sec = script.startsWith("sleep") ? 1 : 60;
    await expect(running(["sh", "-c", script], { timeout_sec })).rejects.toThrow(message);
  });
});

describe("ACE", () => {
  const file = offline({
    ...SHORT,
    baseline: { ...classPath("ACE"), config: { update_mode: "batch_reflect_then_update" } },
  });

  test("does not pay again for the replies of an update that was cut short", async () => {
    const asked: string[] = [];
    const chat: NonNullable<Parameters<typeof trainHere>[1]>["chat"] = ([system]) => {
      const role = /You are the (\w+)/.exec(system?.content ?? "")?.[1] ?? "";
      if (asked.push(role) === 3) throw new Error("The server is down.");
      return 'Here:\n```json\n{"lesson": "x", "operations": [{"op": "add", "insight": "Mind quoting."}]}\n```';
    };
    const runDir = join(file, "../run");
    await expect(trainHere(file, { runDir, chat })).rejects.toThrow("The server is down.");
    const { metrics } = await trainHere(file, { runDir, chat, resume: true });
    expect(asked).toEqual(["reflector", "reflector", "curator", "curator"]);
    expect(metrics).toMatchObject({
      tokens: { update: { total_tokens: 30 } },
      final_gain: { id_test: 1 / 6 },
    });
  });

  test("records an error and goes on when the model sends no JSON", async () => {
    const { runDir } = await trainHere(file, { chat: () => "I would rather not." });
    expect(records(runDir, "agent_updates")[0].summary).toMatchObject({
      status: "error",
      changed: false,
    });
    expect(labelsOf(runDir)).toContain("neutral");
  });
});
