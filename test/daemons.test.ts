// The daemon commands, as an operator runs them.
import { once } from "node:events";
import { createServer } from "node:net";
import { RemotePool } from "@slotpool/client";
import { outputText } from "@slotpool/protocol";
import { describe, expect, onTestFinished, test } from "vitest";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import { clientOf, collect, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { startRedis } from "./support/redis.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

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

describe("slotpool up", () => {
  test("40 sandboxes start at once on a stock engine", async () => {
    const pool = await startPool({ slots: 40 });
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
    await pool.stop();
  });

  test.each(["SIGTERM", "SIGKILL"])("a run goes on after %s and a restart", async (signal) => {
    const first = await startPool();
    const tasks = [harborTask(rewardIf("true"))];
    const noop = { config: { agent: { kind: "noop" } } };
    const finished = await submit(clientOf(first.url), tasks, noop);
    await collect(clientOf(first.url), finished);
    const { config, stalled } = await stallingAgent();
    const cut = await submit(clientOf(first.url), tasks, { config });
    await stalled();
    first.child.kill(signal);
    await once(first.child, "close");

    const second = await startPool({ dataDir: first.dataDir });
    expect(second.nodeId).toBe(first.nodeId);
    expect(await collect(clientOf(second.url), finished)).toMatchObject([{ reward: 1 }]);
    expect(await collect(clientOf(second.url), cut)).toMatchObject([{ reward: 1 }]);
    expect((await second.stop()).code).toBe(0);
    expect(await containersOf(first.nodeId)).toBe("");
  });

  test("a second pool on one data folder is refused, and the first goes on", async () => {
    const pool = await startPool();
    const { code, stderr } = await slotpool(["up", "--port", "0", "--data-dir", pool.dataDir]);
    expect(code).toBe(2);
    expect(stderr).toMatch(/Another "slotpool up" is using .* --data-dir/);
    const status = await slotpool(["status", "--scheduler", pool.url]);
    expect(status.stdout).toMatch(/4 of 4 slots free {2}well/);
    await pool.stop();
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

    const { output } = start("scheduler", "--data-dir", tempDir(), "--lease-ttl-ms", "8000");
    await expect.poll(output).toMatch(/http:\/\/127[\d.:]+/);
    [env.SLOTPOOL_SCHEDULER] = output().match(/http:\/\/127[\d.:]+/);
    return { start, scheduler: clientOf(env.SLOTPOOL_SCHEDULER) };
  }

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
  [["upp"], /Did you mean up/],
])("slotpool %j says what is wrong", async (args, message) => {
  const { code, stderr } = await slotpool(args);
  expect(code).toBe(2);
  expect(stderr).toMatch(message);
});
