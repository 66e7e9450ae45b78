// The daemon commands, as an operator runs them.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { RemotePool } from "@slotpool/client";
import { outputText } from "@slotpool/protocol";
import { connectRedis } from "@slotpool/store";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { allText, heldModel, onPool, runInfos, shortTask, workspace } from "./eval-support.ts";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import { clientOf, collect, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { startRedis } from "./support/redis.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

/** What a killed holder leaves is waited for, yet a loaded machine still renews in time. */
const SHORT_LEASES = ["--lease-ttl-ms", "8000"];

const containersOf = async (nodeId) =>
  (await docker("ps", "-aq", "--filter", `label=slotpool.node=${nodeId}`)).trim();

/** A model whose first call hangs, so that a test can strike while a rollout is under way. */
async function stallingAgent() {
  const model = await startScriptedModel(() =>
    model.requests.length <= 1 ? "hang" : { content: "Done." },
  );
  onTestFinished(() => model.stop());
  return {
    config: { agent: { kind: "tool-loop", model: { url: model.url, name: "scripted" } } },
    stalled: () => expect.poll(() => model.requests.length).toBe(1),
    model,
  };
}

describe("a pool that is up", () => {
  let pool: Awaited<ReturnType<typeof startPool>>;
  beforeAll(async () => {
    pool = await startPool({ slots: 40 });
  });
  afterAll(() => pool.stop());

  test("a second pool on one data folder is refused, and the first goes on", async () => {
    const { code, stderr } = await slotpool(["up", "--port", "0", "--data-dir", pool.dataDir]);
    expect(code).toBe(2);
    expect(stderr).toMatch(/Another "slotpool up" is using .* --data-dir/);
    const status = await slotpool(["status", "--scheduler", pool.url]);
    expect(status.stdout).toMatch(/ 0\/40 .* well\n/);
  });

  test("40 sandboxes start at once on a stock engine", async () => {
    const scheduler = clientOf(pool.url);
    const lease = await new RemotePool(scheduler).acquire({ slots: 40 });
    const outputs = await Promise.all(
      lease.slots.map(async (slot, index) => {
        const image = { kind: "pull", reference: BASE_IMAGE };
        const { id } = await slot.prepareImage(image, { timeoutMs: 60_000 });
        const sandbox = await slot.start({ image: id });
        return outputText((await sandbox.exec({ command: `printf ${index}` }).result).stdout);
      }),
    );
    expect(outputs).toEqual(Array.from({ length: 40 }, (_, index) => String(index)));
    expect((await containersOf(pool.nodeId)).split("\n")).toHaveLength(40);
    await lease.release();
    await expect.poll(() => containersOf(pool.nodeId)).toBe("");
  });
});

describe("slotpool up", () => {
  test.each(["SIGTERM", "SIGKILL"])("a run goes on after %s and a restart", async (signal) => {
    const first = await startPool({ args: SHORT_LEASES });
    const tasks = [harborTask(rewardIf("true"))];
    const noop = { config: { agent: { kind: "noop" } } };
    const finished = await submit(clientOf(first.url), tasks, noop);
    await collect(clientOf(first.url), finished);
    const { config, stalled } = await stallingAgent();
    const cut = await submit(clientOf(first.url), tasks, { config });
    await stalled();
    first.child.kill(signal);
    await once(first.child, "close");

    const second = await startPool({ dataDir: first.dataDir, args: SHORT_LEASES });
    expect(second.nodeId).toBe(first.nodeId);
    expect(await collect(clientOf(second.url), finished)).toMatchObject([{ reward: 1 }]);
    expect(await collect(clientOf(second.url), cut)).toMatchObject([{ reward: 1 }]);
    expect((await second.stop()).code).toBe(0);
    expect(await containersOf(first.nodeId)).toBe("");
  });

  test("a finished run's secrets are gone from the disk once the pool has stopped", async () => {
    const store = tempDir();
    const pool = await startPool({ args: ["--store", store] });
    const scheduler = clientOf(pool.url);
    const modelApiKey = randomBytes(24).toString("base64url");
    const run = { config: { agent: { kind: "noop" } }, secrets: { modelApiKey } };
    await collect(scheduler, await submit(scheduler, [harborTask(rewardIf("true"))], run));
    expect(allText(pool.dataDir)).toContain(modelApiKey);
    await pool.stop();
    expect(allText(store)).toContain("Do the task.");
    expect(allText(pool.dataDir) + allText(store)).not.toContain(modelApiKey);
  });

  test("a port in use is named", async () => {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    onTestFinished(() => server.close());
    const port = String(server.address().port);
    const { code, stderr } = await slotpool(["up", "--port", port, "--data-dir", tempDir()]);
    expect(code).toBe(2);
    expect(stderr).toContain(`Cannot listen on 127.0.0.1:${port}`);
  });
});

describe("separate daemons", () => {
  async function startCluster() {
    const redis = await startRedis();
    const env = { SLOTPOOL_REDIS: redis.url, SLOTPOOL_LISTEN: "127.0.0.1:0" };
    const started = [];
    onTestFinished(async () => {
      for (const { child, done } of started.reverse()) {
        child.kill("SIGINT");
        await done;
      }
      await redis.stop();
    });
    const start = (...args) => started[started.push(spawnSlotpool(args, { env })) - 1];

    const schedulerArgs = ["scheduler", "--data-dir", tempDir(), ...SHORT_LEASES];
    const first = start(...schedulerArgs);
    await expect.poll(first.output).toMatch(/http:\/\/127[\d.:]+/);
    const [url] = first.output().match(/http:\/\/127[\d.:]+/);
    env.SLOTPOOL_SCHEDULER = url;
    const restartScheduler = async () => {
      first.child.kill("SIGTERM");
      expect((await first.done).code, first.output()).toBe(0);
      start(...schedulerArgs, "--listen", new URL(url).host);
    };
    return { start, url, redis, scheduler: clientOf(url), restartScheduler };
  }

  test("a rolling restart of all three, and a loss of Redis, cost no rollout", async () => {
    const { start, url, redis, scheduler, restartScheduler } = await startCluster();
    const nodeArgs = ["node", "--data-dir", tempDir(), "--slots", "1"];
    const [node, runner] = [start(...nodeArgs), start("runner")];
    const status = () => expect.poll(() => scheduler.status());
    await status().toMatchObject({ nodes: [{ healthy: true }], runners: [{}] });

    const names = ["a", "b", "c", "d"];
    const model = await heldModel(names);
    const { cwd, args, out } = workspace(
      Object.assign({}, ...names.map((name) => shortTask(name))),
    );
    const overrides = [
      `terminal_env.model.url=${model.url}`,
      "terminal_env.runtime.max_attempts=1",
    ];
    const evaluating = spawnSlotpool([...args, ...onPool("farm", url), ...overrides], { cwd });
    const duringRollout = async (number, disturb) => {
      await expect.poll(() => model.started).toHaveLength(number);
      await disturb();
      model.release(model.started.at(-1));
    };

    await duringRollout(1, restartScheduler);
    await duringRollout(2, async () => {
      node.child.kill("SIGTERM");
      await status().toMatchObject({ nodes: [{ healthy: false }] });
    });
    expect((await node.done).code, node.output()).toBe(0);
    start(...nodeArgs);
    await duringRollout(3, async () => {
      runner.child.kill("SIGTERM");
      await expect
        .poll(async () => (await scheduler.status()).runners.some(({ capacity }) => capacity > 0))
        .toBe(false);
    });
    expect((await runner.done).code, runner.output()).toBe(0);

    await expect.poll(() => runInfos(out)).toHaveLength(3);
    const connection = await connectRedis(redis.url, {});
    await connection.flushall().finally(() => connection.disconnect());
    await expect.poll(() => scheduler.listRuns()).toMatchObject({ total: 1 });
    start("runner");
    await duringRollout(4, () => {});

    expect((await evaluating.done).code, evaluating.output()).toBe(0);
    expect(model.started.toSorted()).toEqual(names);
    expect(runInfos(out)).toMatchObject(names.map(() => ({ reward: 1, attempts: 1 })));
  });

  test("a drain ends at its timeout or a second signal, and SIGINT has none", async () => {
    const { start, scheduler } = await startCluster();
    start("node", "--data-dir", tempDir(), "--slots", "1");
    const model = await startScriptedModel(() =>
      model.requests.length <= 3 ? "hang" : { content: "Done." },
    );
    onTestFinished(() => model.stop());
    const agent = { kind: "tool-loop", model: { url: model.url, name: "scripted" } };
    const config = { agent, maxAttempts: 1 };
    const runId = await submit(scheduler, [harborTask(rewardIf("true"))], { config });
    const stopMidRollout = async (flags, stop) => {
      const calls = model.requests.length;
      const runner = start("runner", ...flags);
      await expect.poll(() => model.requests.length).toBe(calls + 1);
      await stop(runner);
      expect((await runner.done).code, runner.output()).toBe(0);
      return runner.output();
    };

    const timedOut = await stopMidRollout(["--drain-timeout", "0.2s"], ({ child }) =>
      child.kill("SIGTERM"),
    );
    expect(timedOut).toContain("the drain was cut short");
    const hurried = await stopMidRollout([], async ({ child, output }) => {
      child.kill("SIGTERM");
      await expect.poll(output).toContain("draining");
      child.kill("SIGINT");
    });
    expect(hurried).toContain("the drain was cut short");
    expect(await stopMidRollout([], ({ child }) => child.kill("SIGINT"))).not.toContain("drain");

    start("runner");
    expect(await collect(scheduler, runId)).toMatchObject([{ reward: 1, earlierFailures: [] }]);
  });

  test("a killed runner's rollout is run again by another", async () => {
    const { start, scheduler } = await startCluster();
    start("node", "--data-dir", tempDir(), "--slots", "1");
    const runner = start("runner");
    const { config, stalled } = await stallingAgent();
    const runId = await submit(scheduler, [harborTask(rewardIf("true"))], { config });
    await stalled();
    runner.child.kill("SIGKILL");
    start("runner");
    expect(await collect(scheduler, runId)).toMatchObject([
      { reward: 1, earlierFailures: [{ cause: "lease_ended" }] },
    ]);
  });

  test("a lost node ends the rollout with that cause, and no further model call", async () => {
    const { start, scheduler } = await startCluster();
    const nodeArgs = ["node", "--data-dir", tempDir(), "--slots", "1"];
    const node = start(...nodeArgs);
    start("runner");
    const { config, stalled, model } = await stallingAgent();
    const runId = await submit(scheduler, [harborTask(rewardIf("true"))], {
      config: { ...config, maxAttempts: 1 },
    });
    await stalled();
    const [{ nodeId }] = (await scheduler.status()).nodes;
    node.child.kill("SIGKILL");

    expect(await collect(scheduler, runId)).toMatchObject([
      { reward: null, failure: { cause: "node_lost" } },
    ]);
    expect(model.requests).toHaveLength(1);
    start(...nodeArgs);
    await expect.poll(() => containersOf(nodeId)).toBe("");
  });

  test.each(["scheduler", "node"])(
    "a %s off loopback refuses the development key",
    async (name) => {
      const redis = await startRedis();
      onTestFinished(() => redis.stop());
      const { code, stderr } = await slotpool([name, "--listen", "0.0.0.0:0"], {
        env: { SLOTPOOL_REDIS: redis.url, SLOTPOOL_DATA_DIR: tempDir() },
      });
      expect(code).toBe(2);
      expect(stderr).toMatch(/development key.*SLOTPOOL_API_KEY/);
    },
  );
});

test.each([
  [["node", "--slots", "many"], /--slots.*whole number/],
  [["node", "--listen", "8001"], /HOST:PORT/],
  [["runner", "--scheduler", "localhost:8000"], /--scheduler.*URL such as/],
  [["runner", "--scheduler", "http://me:hunter2@a,http://b"], /^(?!.*hunter2).*a password/s],
  [["runner", "--drain-timeout", "90"], /--drain-timeout.*with its unit, such as 90s/],
  [["scheduler", "--quota", "team-a"], /--quota.*TENANT=SLOTS/],
  [["runs", "follow"], /missing required argument 'id'/],
  [["upp"], /Did you mean up/],
])("slotpool %j says what is wrong", async (args, message) => {
  const { code, stderr } = await slotpool(args);
  expect(code).toBe(2);
  expect(stderr).toMatch(message);
});
