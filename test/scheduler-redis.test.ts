import { SchedulerClient } from "@slotpool/client";
import { startRunner } from "@slotpool/runner";
import { POOL_KEY } from "@slotpool/store";
import { expect, onTestFinished, test } from "vitest";
import { spawnSlotpool } from "./support/cli.ts";
import { startRedis } from "./support/redis.ts";
import { API_KEY, logger, shortTask, startRig } from "./support/scheduler.ts";

test("Redis that is absent, or refuses the password, is one error without the password", async () => {
  const rig = await startRig();
  const stopped = await startRedis();
  await stopped.stop();
  await rig.redis.config("SET", "requirepass", "right");
  for (const [url, reason] of [
    [stopped.url, "ECONNREFUSED"],
    [rig.redisUrl, "WRONGPASS"],
  ] as const) {
    const error = await rig.another({ redisUrl: url.replace("//", "//:hush@") }).catch((e) => e);
    expect(error).toMatchObject({ code: "invalid_config", cause: undefined });
    expect(error.message).toContain(`Cannot use Redis at ${url} (`);
    expect(error.message).toContain(reason);
    expect(error.message).not.toContain("hush");
  }
  await expect(rig.another({ redisUrl: "localhost" })).rejects.toThrow(/must be redis:\/\//);
});

test("refuses Redis that evicts keys, or that holds another format", async () => {
  const rig = await startRig();
  await rig.redis.config("SET", "maxmemory-policy", "allkeys-lru");
  await expect(rig.another()).rejects.toThrow(/allkeys-lru. Set it to noeviction/);
  await rig.redis.config("SET", "maxmemory-policy", "noeviction");
  await rig.redis.hset(POOL_KEY, "version", 2);
  await expect(rig.another()).rejects.toThrow(/in format 2/);
});

test("a runner refuses a wrong key, and another Redis than its scheduler's", async () => {
  const { url, redisUrl } = await startRig();
  const options = { schedulerUrl: url, redisUrl, apiKey: API_KEY, logger };
  await expect(startRunner({ ...options, apiKey: "wrong" })).rejects.toMatchObject({
    code: "unauthorized",
  });
  await expect(startRunner({ ...options, redisUrl: `${redisUrl}/1` })).rejects.toThrow(
    /holds no pool/,
  );
});

test("a runner that is stopped while Redis is away exits", async () => {
  const rig = await startRig();
  const runner = spawnSlotpool(["runner", "--scheduler", rig.url, "--redis", rig.redisUrl], {
    env: { SLOTPOOL_API_KEY: API_KEY },
  });
  onTestFinished(() => void runner.child.kill("SIGKILL"));
  await expect.poll(() => rig.redis.client("LIST")).toContain("cmd=bzpopmin");
  await rig.redis.config("SET", "maxclients", 1);
  await rig.redis.call("CLIENT", "KILL", "TYPE", "normal");
  runner.child.kill("SIGTERM");
  expect((await runner.done).code, runner.output()).toBe(0);
});

test("leases do not age while no scheduler runs", async () => {
  const rig = await startRig(60_000);
  await rig.report("n1");
  await rig.client.askLease("a", {}, { waitMs: 0 });
  await rig.close();
  await rig.redis.hincrby(POOL_KEY, "tickedAtMs", -3_600_000);
  const { client } = await rig.another();
  expect(await client.renewLeases(["a"])).toEqual({ stop: [], unknown: [] });
});

test("an outage of Redis is a 503, which a client waits out", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await rig.client.askLease("a", {}, { waitMs: 0 });
  // Only this connection stays, and no other can be made.
  await rig.redis.config("SET", "maxclients", 1);
  for (const type of ["normal", "pubsub"]) await rig.redis.call("CLIENT", "KILL", "TYPE", type);

  const hasty = new SchedulerClient({ url: rig.url, apiKey: API_KEY, patienceMs: 0 });
  await expect(hasty.status()).rejects.toThrow(`The scheduler cannot use Redis at ${rig.redisUrl}`);
  const renewing = rig.client.renewLeases(["a"]);
  const groups = [{ task: shortTask("t"), rollouts: 1 }];
  const submitting = rig.client.submitRun("r", { config: { agent: { kind: "noop" } }, groups });
  await rig.redis.call("SCRIPT", "FLUSH");
  await rig.redis.config("SET", "maxclients", 100);
  expect(await renewing).toEqual({ stop: [], unknown: [] });
  await submitting;
  await rig.report("n1");
  await rig.client.reportRunner({ runnerId: "r1", capacity: 1, leaseIds: [] });
  expect(await rig.nextJob()).toMatch(/^attempt-/);
});

test("describes its routes, and counts its grants", async () => {
  const rig = await startRig();
  await rig.report("n1");
  await rig.client.askLease("a", {}, { waitMs: 0 });
  const get = async (path: string): Promise<string> =>
    (await fetch(rig.url + path, { headers: { "x-api-key": API_KEY } })).text();
  expect(JSON.parse(await get("/v1/openapi.json")).paths).toHaveProperty(["/v1/runs/{runId}"]);
  expect(await get("/metrics")).toContain('slotpool_grants_total{kind="lease"} 1');
  await expect.poll(() => get("/metrics")).toContain('slotpool_pool_slots{state="held"} 1');
});
