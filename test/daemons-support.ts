import { expect, onTestFinished } from "vitest";
import { spawnSlotpool } from "./support/cli.ts";
import { docker } from "./support/docker.ts";
import { clientOf } from "./support/farm.ts";
import { startRedis } from "./support/redis.ts";
import { startScriptedModel } from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

/** What a killed holder leaves is waited for, yet a loaded machine still renews in time. */
export const SHORT_LEASES = ["--lease-ttl-ms", "8000"];

export const containersOf = async (nodeId) =>
  (await docker("ps", "-aq", "--filter", `label=slotpool.node=${nodeId}`)).trim();

/** A model whose first call hangs, so that a test can strike while a rollout is under way. */
export async function stallingAgent() {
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

/** A Redis and a scheduler. `start` adds a daemon, which stops with the test. */
export async function startCluster() {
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
