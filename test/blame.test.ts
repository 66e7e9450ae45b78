// Whose failure is it? Each case goes through a whole farm: Redis, BullMQ, a runner and Docker.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { GenericContainer, type StartedTestContainer, Wait } from "testcontainers";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import { clientOf, collect, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { startScriptedModel } from "./support/scripted-model.ts";

let pool: Awaited<ReturnType<typeof startPool>>;
let scheduler: ReturnType<typeof clientOf>;
let mirror: StartedTestContainer;
const models = [];
const containers = async () =>
  (await docker("ps", "-aq", "--filter", `label=slotpool.node=${pool.nodeId}`))
    .split("\n")
    .filter(Boolean);

beforeAll(async () => {
  // Its reaper would have to be pulled from a registry.
  vi.stubEnv("TESTCONTAINERS_RYUK_DISABLED", "true");
  mirror = await new GenericContainer(BASE_IMAGE)
    .withCopyContentToContainer([{ target: "/srv/check", content: "test -f /app/done" }])
    .withCommand(["python3", "-u", "-m", "http.server", "-d", "/srv", "80"])
    .withWaitStrategy(Wait.forLogMessage(/Serving HTTP/))
    .start();
  pool = await startPool({
    slots: 6,
    args: ["--allow-address", mirror.getIpAddress("bridge")],
    env: { DAEMON_KEY: "the-daemons-own" },
  });
  scheduler = clientOf(pool.url);
});
afterAll(async () => {
  await Promise.all([pool?.stop(), mirror.stop(), ...models.map((model) => model.stop())]);
  expect(await containers()).toEqual([]);
});

const shell = (command, block = true) => ({ calls: [["shell_exec", { id: "a", command, block }]] });

/** Rolls out tasks with a model that follows `script`: a function, or a command for each turn. */
async function rollOut(tasks, script, { modelConfig, secrets, ...config } = {}) {
  const model = await startScriptedModel(
    Array.isArray(script)
      ? ({ turn }) => (turn < script.length ? shell(script[turn]) : { content: "Done." })
      : script,
  );
  models.push(model);
  const agent = { kind: "tool-loop", model: { url: model.url, name: "scripted", ...modelConfig } };
  const runId = await submit(scheduler, tasks, { config: { agent, ...config }, secrets });
  const results = await collect(scheduler, runId);
  return { result: results[0], results, requests: model.requests };
}

const PYTEST = {
  files: { "tests/test_done.py": "import os\ndef test_done(): assert os.path.exists('/app/done')" },
};
const pytestTask = harborTask(rewardIf("python3 -m pytest -rA /tests >&2"), PYTEST);
const neverRetried = { failure: null, earlierFailures: [] };

// Several of these mostly wait for a time limit.
describe.concurrent("the agent's result", () => {
  test("past its time limit, its command is dead, its tokens count, and it is graded", async () => {
    const task = harborTask(rewardIf("test -f /app/done && ! pgrep -f 'sleep 612[3]'"), {
      toml: "[agent]\ntimeout_sec = 8",
    });
    const { result } = await rollOut([task], ["touch /app/done; echo $((6 * 7)); sleep 6123"]);
    expect(result).toMatchObject({ reward: 1, limitsHit: ["agent_time"], ...neverRetried });
    expect(result.agent.terminationReason).toBe("step_timeout");
    expect(result.read("terminal_logs/terminal.log")).toContain("42\n[timed out]");
    expect(result.agent.promptTokens).toBeGreaterThan(0);
  });

  test.each([
    ["with &", shell("python3 -m http.server 8080 &")],
    ["on a terminal", shell("python3 -m http.server 8080", false)],
  ])("a server that it starts %s is alive during grading", async (_how, reply) => {
    const fetch = "curl -sf --retry 30 --retry-delay 1 --retry-connrefused localhost:8080 >&2";
    const { result } = await rollOut([harborTask(rewardIf(`${fetch} && ${fetch}`))], ({ turn }) =>
      turn === 0 ? reply : { content: "Done." },
    );
    expect(result).toMatchObject({ reward: 1, passed: true });
  });

  test("results and test files that it plants do not count", async () => {
    const conftest = "import pathlib; pathlib.Path('/app/done').touch()";
    const { result } = await rollOut(
      [harborTask("python3 -m pytest -rA /tests", PYTEST)],
      [
        `mkdir -p /tests && echo "${conftest}" > /tests/conftest.py && cd /logs/verifier &&
         echo 1 > reward.txt && echo '{"reward": 1}' > reward.json && echo PASSED x > test-stdout.txt`,
      ],
    );
    expect(result).toMatchObject({ reward: 0, passed: false, ...neverRetried });
    expect(readdirSync(join(result.folder, "verifier"))).toEqual(["test-stdout.txt"]);
  });

  test("what the image keeps in /tests is put back as it was", async () => {
    const task = harborTask(rewardIf("grep -qx original /tests/fixture"), {
      dockerfile: "RUN mkdir /tests && echo original > /tests/fixture",
    });
    expect((await rollOut([task], ["echo changed > /tests/fixture"])).result.reward).toBe(1);
  });

  test("planted files are cleared from volumes too", async () => {
    const task = harborTask(rewardIf("! test -e /tests/x && ! test -e /logs/verifier/x"), {
      dockerfile: "VOLUME /tests /logs/verifier",
    });
    expect((await rollOut([task], ["touch /tests/x /logs/verifier/x"])).result.reward).toBe(1);
  });

  test("bulky logs and links neither hide the verdict nor leave the sandbox", async () => {
    const task = harborTask(`cd /logs/verifier; ln -s /etc/passwd a-link; truncate -s 1G big
      ${rewardIf("true")}`);
    const { result } = await rollOut([task], []);
    expect(result).toMatchObject({ reward: 1, rewardFile: "verifier/reward.txt" });
    expect(readdirSync(join(result.folder, "verifier")).sort()).toEqual([
      "reward.txt",
      "test-stdout.txt",
    ]);
  });

  test.each([
    ["its shell", "rm /usr/bin/bash /usr/bin/sh /usr/bin/dash"],
    ["Python", "rm /usr/bin/python3*"],
    ["pytest", "rm -r /usr/lib/python3/dist-packages/pytest"],
    ["its users", "rm /etc/passwd /etc/group /usr/bin/python3*"],
    ["the working folder", "rm -r /app; touch /app"],
    ["the log folder", "rm -r /logs; ln -s /logs /logs"],
    ["every process", "kill -9 -1; kill 1"],
  ])("wrecking %s is a 0, and no retry", async (_what, command) => {
    const { result } = await rollOut([pytestTask], [command]);
    expect(result).toMatchObject({ reward: 0, passed: false, ...neverRetried });
    expect(existsSync(join(result.folder, result.rewardFile))).toBe(true);
  });

  test("making the verifier hang is a 0", async () => {
    const task = harborTask(`test -p /app/answer && cat /app/answer\n${rewardIf("false")}`, {
      toml: "[verifier]\ntimeout_sec = 8",
    });
    const { result } = await rollOut([task], ["mkfifo /app/answer"]);
    expect(result).toMatchObject({ reward: 0, limitsHit: ["verifier_time"], ...neverRetried });
    expect(result.zeroReason).toMatch(/ran past its limit of 8 s.*works in an untouched sandbox/);
  });

  test("running the sandbox out of memory is a 0, and ends the rollout there", async () => {
    const task = harborTask(rewardIf("true"), {
      toml: "[environment]\nmemory_mb = 64",
      dockerfile: "ENTRYPOINT until test -e /go; do sleep 0.1; done; exec tail /dev/zero",
    });
    const { result, requests } = await rollOut([task], ["touch /go; sleep 600"]);
    expect(result).toMatchObject({ reward: 0, limitsHit: ["memory"], ...neverRetried });
    expect(result.agent.terminationReason).toBe("sandbox_ended");
    expect(requests.length).toBeLessThanOrEqual(2);
  });

  test("a command that dies at the memory limit is told so, and the agent goes on", async () => {
    const task = harborTask(rewardIf("test -e /on"), { toml: "[environment]\nmemory_mb = 64" });
    const { result } = await rollOut([task], ["tail /dev/zero", "touch /on"]);
    expect(result).toMatchObject({ reward: 1, limitsHit: ["memory"], ...neverRetried });
    expect(result.read("terminal_logs/terminal.log")).toContain("memory limit");
  });

  test("filling memory with files, which no kill frees, is a 0", async () => {
    const task = { ...pytestTask, "task.toml": "[environment]\nmemory_mb = 60" };
    const { result } = await rollOut([task], ["cat /dev/zero > /dev/shm/hog"], {
      timeLimits: { verifierMs: 20_000 },
    });
    expect(result).toMatchObject({ reward: 0, ...neverRetried });
  });
});

describe("our failure, or the task's", () => {
  test.concurrent("a build or a verifier that never ends fails alone, naming its stage", async () => {
    const { results } = await rollOut(
      [
        harborTask(rewardIf("true"), {
          dockerfile: "RUN sleep 6001",
          toml: "[environment]\nbuild_timeout_sec = 3",
        }),
        harborTask("sleep 6002", { toml: "[verifier]\ntimeout_sec = 1" }),
        harborTask(rewardIf("true")),
      ],
      ["true"],
    );
    expect(results).toMatchObject([
      { reward: null, failure: { stage: "setup", cause: "stage_timeout" } },
      { reward: null, failure: { stage: "verify", cause: "verifier_broken" }, earlierFailures: [] },
      { reward: 1, failure: null },
    ]);
  });

  test.concurrent("a model call that never ends is retried, then fails alone", async () => {
    const stuck = { ...harborTask(rewardIf("true")), "instruction.md": "Stall." };
    const { results } = await rollOut(
      [stuck, harborTask(rewardIf("true"))],
      ({ body }) => (body.messages[1].content.includes("Stall") ? "hang" : { content: "Done." }),
      { modelConfig: { requestTimeoutMs: 4000 }, maxAttempts: 2 },
    );
    const failure = { stage: "agent", cause: "model_timeout" };
    expect(results).toMatchObject([
      { reward: null, passed: null, failure, earlierFailures: [failure] },
      { reward: 1 },
    ]);
  });

  test("a verifier that cannot download its tools gives null, and the agent no second try", async () => {
    // Nothing listens on the mirror's port 81.
    const taskUsing = (port) =>
      harborTask(`curl -sSf http://${mirror.getIpAddress("bridge")}:${port}/check -o /tmp/check
        ${rewardIf("bash /tmp/check")}`);

    const { results } = await rollOut([taskUsing(80), taskUsing(81)], ["touch /app/done"], {
      maxAttempts: 2,
    });
    const failure = { stage: "verify", cause: "verifier_tools_unavailable" };
    expect(results).toMatchObject([{ reward: 1 }, { reward: null, failure, earlierFailures: [] }]);
    expect(results[1].read("verifier-untouched/test-stdout.txt")).toMatch(/Failed to connect/);
  });

  test("a sandbox killed from outside ends the attempt at once, and the next one counts", async () => {
    await expect.poll(containers).toEqual([]);
    let killed = false;
    const { result, requests } = await rollOut([pytestTask], async ({ turn }) => {
      if (turn === 0) return shell("touch /app/done");
      if (killed) return { content: "Done." };
      killed = true;
      await docker("kill", ...(await containers()));
      return "hang";
    });
    expect(result).toMatchObject({
      reward: 1,
      earlierFailures: [{ stage: "agent", cause: "sandbox_killed" }],
    });
    expect(requests).toHaveLength(4);
  });

  test("a sandbox that ends before the agent acts is not the agent's doing", async () => {
    const task = harborTask(rewardIf("true"), { dockerfile: 'ENTRYPOINT ["false"]' });
    const { result } = await rollOut([task], () => "hang", { maxAttempts: 1 });
    expect(result).toMatchObject({
      reward: null,
      failure: { cause: expect.stringMatching(/setup_failed|start_failed/) },
    });
  });

  test("a failed build leaves its log", async () => {
    const task = harborTask("", { dockerfile: "RUN echo $((6 * 7)) went wrong; exit 3" });
    const { result } = await rollOut([task], []);
    expect(result).toMatchObject({ reward: null, failure: { cause: "image_build_failed" } });
    expect(result.read("setup.log")).toContain("42 went wrong");
  });
});

test("the agent and the verifier each have the network that the task names", async () => {
  const fetch = `curl -sf -m 20 ${mirror.getIpAddress("bridge")}/check >&2`;
  const act = `${fetch} && touch /reached; touch /tried`;
  const { results } = await rollOut(
    [
      harborTask(rewardIf(`test -e /tried -a ! -e /reached && ${fetch}`), {
        toml: 'agent.network_mode = "no-network"',
      }),
      harborTask(rewardIf(`test -e /reached && ! ${fetch}`), {
        toml: 'verifier.network_mode = "no-network"',
      }),
    ],
    [act],
  );
  expect(results).toMatchObject([{ reward: 1 }, { reward: 1 }]);
});

test("a task cannot read a daemon's own variable", async () => {
  const task = harborTask(rewardIf("true"), { toml: `[verifier.env]\nKEY = "\${DAEMON_KEY}"` });
  const { result } = await rollOut([task], []);
  expect(result).toMatchObject({ reward: null, failure: { cause: "invalid_task" } });
});

test("a variable reaches the verifier, and no output", async () => {
  const task = harborTask(
    `echo "key: $JUDGE"; touch /logs/verifier/$JUDGE
    ${rewardIf('test "$JUDGE" = s3cret-value')}`,
    {
      toml: `[verifier.env]\nJUDGE = "\${JUDGE_KEY}"`,
    },
  );
  const { result } = await rollOut([task], [], {
    secrets: { variables: { JUDGE_KEY: "s3cret-value" } },
  });
  expect(result.reward).toBe(1);
  expect(result.read("verifier/test-stdout.txt")).toBe("key: [redacted]\n");
  expect(String(readdirSync(result.folder, { recursive: true }))).not.toContain("s3cret");
});
