import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  allText,
  ORACLE,
  onPool,
  readJson,
  runInfos,
  shortTask,
  workspace,
} from "./eval-support.ts";
import { slotpool } from "./support/cli.ts";
import { BASE_IMAGE } from "./support/docker.ts";
import { startPool } from "./support/pool.ts";
import { type Reply, startScriptedModel } from "./support/scripted-model.ts";

const POOL_KEY = "pool-key-0123456789";
const MODEL_KEY = "sk-model-0123456789";
const TOKEN = "judge-token-0123456789";
const env = { SLOTPOOL_API_KEY: POOL_KEY };

let pool: Awaited<ReturnType<typeof startPool>>;
beforeAll(async () => {
  pool = await startPool({ slots: 1, env });
});
afterAll(() => pool.stop());

const run = (command: string): Reply => ({ calls: [["shell_exec", { id: "a", command }]] });

async function modelFor(...args: Parameters<typeof startScriptedModel>) {
  const model = await startScriptedModel(...args);
  onTestFinished(() => model.stop());
  return { ...model, args: [`terminal_env.model.url=${model.url}`] };
}

/** Passes only if its verifier is given the variable, which it then prints. */
const judged = (name: string, variable: string) => ({
  [`tasks/${name}/task.toml`]: `version = "1.0"
[environment]
docker_image = "${BASE_IMAGE}"
[verifier.env]
GIVEN = "\${${variable}}"`,
  [`tasks/${name}/instruction.md`]: `Solve ${name}.`,
  [`tasks/${name}/tests/test.sh`]: `#!/bin/bash
echo "given $GIVEN"
echo "$GIVEN" | grep -c '^judge-' > /logs/verifier/reward.txt`,
});

describe.each(["docker", "remote_docker", "farm"])("env_type %s", (envType) => {
  test("oracle fills SETA's folder, and a low reward is no error", async () => {
    const { cwd, args, out } = workspace({
      ...shortTask("right"),
      ...shortTask("wrong", { solution: "true" }),
    });
    const { code, stdout, stderr } = await slotpool(
      [...args, ...onPool(envType, pool.url), ORACLE],
      {
        cwd,
        env,
      },
    );

    expect(code, stderr).toBe(0);
    expect(stderr).not.toContain("warning");
    expect(stdout).toMatch(/right +1\/1 +1\.000\nwrong +0\/1 +0\.000/);
    expect(stdout).toContain("it ran each task's reference solution");
    expect(stdout).toContain(out);
    expect(readdirSync(out).sort()).toEqual([
      "eval_config.yaml",
      "eval_state.json",
      "results.csv",
      "summary.json",
      "trials",
    ]);
    expect(readJson(out, "summary.json")).toMatchObject({
      env_type: envType,
      total_trajs: 2,
      pass_count: 1,
      error_count: 0,
      pass_at_k: { 1: { value: 0.5 } },
    });
    for (const { uid, reward_file: rewardFile, timings } of runInfos(out)) {
      expect(Object.keys(timings)).toEqual(expect.arrayContaining(["1_reset_env", "3_evaluate"]));
      for (const file of ["trajectory.json", "perf_trace.json", rewardFile]) {
        expect(existsSync(join(out, "trials", uid, file)), file).toBe(true);
      }
    }
  });

  test("a model drives the agent, and no key or variable reaches any output", async () => {
    const model = await modelFor(
      ({ turn }) => (turn === 0 ? run("echo done > /tmp/answer") : { content: "Done." }),
      { apiKey: MODEL_KEY },
    );
    const { cwd, args, out } = workspace({ ...shortTask("plain"), ...judged("judged", "JUDGE") });
    const { code, stdout, stderr } = await slotpool(
      [
        ...args,
        ...onPool(envType, pool.url),
        ...model.args,
        "--json",
        `terminal_env.model.api_key=${MODEL_KEY}`,
        `terminal_env.runtime.node_api_key=${POOL_KEY}`,
        "+terminal_env.model.model_config_dict.extra_body.top_k=20",
        `+terminal_env.model.model_config_dict.extra_headers.Authorization=${MODEL_KEY}`,
        "terminal_env.env.allowed_variables=[JUDGE]",
      ],
      { cwd, env: { JUDGE: TOKEN } },
    );

    expect(code, stderr).toBe(0);
    expect(JSON.parse(stdout)).toEqual(readJson(out, "summary.json"));
    expect(JSON.parse(stdout)).toMatchObject({ pass_count: 2, model_type: "Qwen/Qwen3-8B" });
    expect(model.requests[0]).toMatchObject({ model: "Qwen/Qwen3-8B", top_k: 20 });
    expect(runInfos(out)[0].agent_summary).toMatchObject({ iteration_count: 2, total_tokens: 220 });
    const everything = stdout + stderr + allText(out) + pool.output();
    expect(everything).toContain("given ");
    for (const secret of [MODEL_KEY, POOL_KEY, TOKEN]) expect(everything).not.toContain(secret);
  });

  test("our failure is tried again, then reported as a null reward with its cause", async () => {
    let flakyCalls = 0;
    const model = await modelFor(({ body }) => {
      const isFlaky = JSON.stringify(body).includes("Solve flaky");
      return isFlaky && flakyCalls++ > 0 ? { content: "No." } : { status: 503 };
    });
    const { cwd, args, out } = workspace({ ...shortTask("dead"), ...shortTask("flaky") });
    const limits = ["terminal_env.model.max_retries=0", "terminal_env.runtime.max_attempts=2"];
    const { code, stderr } = await slotpool(
      [...args, ...onPool(envType, pool.url), ...model.args, ...limits],
      { cwd, env },
    );

    expect(code, stderr).toBe(1);
    expect(runInfos(out)).toMatchObject([
      {
        reward: null,
        attempts: 2,
        error_info: { stage: "2_run_agent", cause: "model_unreachable" },
      },
      { reward: 0, attempts: 2, earlier_failures: [{ cause: "model_unreachable" }] },
    ]);
    expect(readdirSync(join(out, "failed"))).toEqual(["dead.txt"]);
    expect(stderr).toContain(`slotpool eval --resume ${out}`);
  });
});

test.each(["remote_docker", "farm"])(
  "%s runs eight rollouts of a task on one slot",
  async (type) => {
    const { cwd, args, out } = workspace(shortTask("one"));
    const { code, stderr } = await slotpool(
      [...args, ...onPool(type, pool.url), ORACLE, "n_trajs=8"],
      { cwd, env },
    );
    expect(code, stderr).toBe(0);
    expect(runInfos(out).map((info) => [info.traj_i, info.reward])).toEqual(
      [0, 1, 2, 3, 4, 5, 6, 7].map((index) => [index, 1]),
    );
    expect(readJson(out, "summary.json").pass_at_k[8]).toMatchObject({ value: 1 });
  },
);

test("workers bounds the tasks in flight", async () => {
  const { cwd, args, out } = workspace({ ...shortTask("a"), ...shortTask("b") });
  expect((await slotpool([...args, ORACLE, "workers=1"], { cwd })).code).toBe(0);
  const [a, b] = runInfos(out);
  expect(b.timings["1_reset_env"].start).toBeGreaterThanOrEqual(a.timings["3_evaluate"].end);
});

test("a task's time limit holds unless the config has one, and the summary counts them", async () => {
  const slow = {
    "tasks/slow/task.toml": `[agent]\ntimeout_sec = 0.5\n[environment]\ndocker_image = "${BASE_IMAGE}"`,
    "tasks/slow/instruction.md": "Wait.",
    "tasks/slow/solution/solve.sh": "#!/bin/bash\nsleep 2; echo 1 > /tmp/answer",
    "tasks/slow/tests/test.sh":
      "#!/bin/bash\n(cat /tmp/answer || echo 0) > /logs/verifier/reward.txt",
  };
  const summaryWith = async (...overrides: string[]) => {
    const { cwd, args } = workspace(slow);
    return JSON.parse((await slotpool([...args, ORACLE, "--json", ...overrides], { cwd })).stdout);
  };
  const [own, written] = await Promise.all([
    summaryWith(),
    summaryWith("terminal_env.env.task_timeouts.agent_astep=120"),
  ]);
  expect(own).toMatchObject({ null_count: 0, limits_hit: { agent_time: 1 } });
  expect(written.pass_count).toBe(1);
  expect(written.limits_hit).toEqual({});
});

test.each(["docker", "farm"])("%s reports resources that can never fit", async (envType) => {
  const { cwd, args, out } = workspace(shortTask("big"));
  const huge = "terminal_env.runtime.override_memory_mb=2000000000";
  const { code, stderr } = await slotpool([...args, ...onPool(envType, pool.url), ORACLE, huge], {
    cwd,
    env,
  });
  expect(code, stderr).toBe(1);
  expect(runInfos(out)).toMatchObject([{ error_info: { stage: "rollout", cause: "never_fits" } }]);
});

test("tasks that cannot run are reported everywhere, and the rest run", async () => {
  const { cwd, args, out } = workspace({
    ...shortTask("good"),
    ...shortTask("unsolved", { solution: undefined }),
    ...judged("nosy", "HOME"),
    "tasks/nosy/solution/solve.sh": "true",
    "tasks/broken/task.toml": "version = ",
  });
  const { code, stdout, stderr } = await slotpool([...args, ORACLE], { cwd });

  expect(code, stderr).toBe(1);
  const summary = readJson(out, "summary.json");
  expect(summary).toMatchObject({ total_trajs: 1, pass_count: 1 });
  expect(summary.skipped_tasks).toMatchObject([
    { task_name: "broken", cause: "invalid_task" },
    { task_name: "nosy", message: expect.stringContaining("allowed_variables=[HOME]") },
    { task_name: "unsolved", message: expect.stringContaining("no solution") },
  ]);
  for (const { task_name: name, message } of summary.skipped_tasks) {
    expect(stderr).toContain(`Skipping ${name}`);
    expect(readFileSync(join(out, "failed", `${name}.txt`), "utf8")).toContain(message);
  }
  expect(stdout).toContain("3 tasks: broken, nosy, unsolved");
});
