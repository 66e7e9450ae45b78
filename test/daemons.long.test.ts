// Daemons that are killed or hurried. Most of these wait for a lease to run out.
import { once } from "node:events";
import { describe, expect, onTestFinished, test } from "vitest";
import { containersOf, SHORT_LEASES, stallingAgent, startCluster } from "./daemons-support.ts";
import { clientOf, collect, harborTask, rewardIf, submit } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

describe("slotpool up", () => {
  test("a run goes on after SIGKILL and a restart", async () => {
    const first = await startPool({ args: SHORT_LEASES });
    const tasks = [harborTask(rewardIf("true"))];
    const noop = { config: { agent: { kind: "noop" } } };
    const finished = await submit(clientOf(first.url), tasks, noop);
    await collect(clientOf(first.url), finished);
    const { config, stalled } = await stallingAgent();
    const cut = await submit(clientOf(first.url), tasks, { config });
    await stalled();
    first.child.kill("SIGKILL");
    await once(first.child, "close");

    const second = await startPool({ dataDir: first.dataDir, args: SHORT_LEASES });
    expect(second.nodeId).toBe(first.nodeId);
    expect(await collect(clientOf(second.url), finished)).toMatchObject([{ reward: 1 }]);
    expect(await collect(clientOf(second.url), cut)).toMatchObject([{ reward: 1 }]);
    expect((await second.stop()).code).toBe(0);
    expect(await containersOf(first.nodeId)).toBe("");
  });
});

describe("separate daemons", () => {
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
});
