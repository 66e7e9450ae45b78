// A real Prometheus, with the shipped files, on a pool of two schedulers.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { root } from "../../scripts/workspace.mjs";
import { spawnSlotpool } from "../support/cli.ts";
import { collect, harborTask, rewardIf, submit } from "../support/farm.ts";
import { startRedis } from "../support/redis.ts";
import { startScriptedModel } from "../support/scripted-model.ts";
import { onFreePorts, startServer } from "../support/servers.ts";
import { tempDir, writeTree } from "../support/temp.ts";

const KEY = "pool-key-0123456789";
const deployed = (...path: string[]) => join(root, "deploy", ...path);

const env: Record<string, string> = { SLOTPOOL_API_KEY: KEY, SLOTPOOL_LISTEN: "127.0.0.1:0" };
const stops: (() => Promise<unknown>)[] = [];
const nodeArgs = ["node", "--slots", "2", "--data-dir", tempDir()];
let schedulers: ReturnType<typeof spawnSlotpool>[];
let node: ReturnType<typeof spawnSlotpool>;
let runner: ReturnType<typeof spawnSlotpool>;
let client: SchedulerClient;
let prometheusUrl: string;
let modelUrl: string;
/** The model answers once this has resolved. */
let modelTurn: () => Promise<unknown> = async () => {};
let runId: string;

function start(...args: string[]) {
  const daemon = spawnSlotpool(args, { env });
  stops.push(() => Promise.all([daemon.child.kill("SIGINT"), daemon.done]));
  return daemon;
}

async function api(path: string, query: Record<string, string> = {}) {
  const reply = await fetch(`${prometheusUrl}/api/v1/${path}?${new URLSearchParams(query)}`);
  const body = await reply.json();
  expect(body.error).toBeUndefined();
  return body.data;
}

const valuesOf = async (query: string): Promise<number[]> =>
  (await api("query", { query })).result.map(({ value }) => Number(value[1]));

async function startPrometheus(schedulerUrl: string) {
  const folder = writeTree(tempDir(), { key: KEY });
  const config = readFileSync(deployed("prometheus/prometheus.yml"), "utf8")
    .replace("http://127.0.0.1:8000", schedulerUrl)
    .replace("/run/secrets/slotpool_key", join(folder, "key"))
    .replace("alerts.yml", deployed("prometheus/alerts.yml"))
    .replaceAll("15s", "1s");
  writeTree(folder, { "prometheus.yml": config });
  const server = await onFreePorts(1, ([port]) => {
    prometheusUrl = `http://127.0.0.1:${port}`;
    const flags = [
      `--config.file=${folder}/prometheus.yml`,
      `--web.listen-address=127.0.0.1:${port}`,
    ];
    return startServer(
      "prometheus",
      (data) => [...flags, `--storage.tsdb.path=${data}`],
      /is ready/,
    );
  });
  stops.push(server.stop);
}

beforeAll(async () => {
  const redis = await startRedis();
  const model = await startScriptedModel(async () => {
    await modelTurn();
    return { calls: [["shell_exec", { id: "a", command: "touch done" }]] };
  });
  stops.push(redis.stop, model.stop);
  modelUrl = model.url;
  env.SLOTPOOL_REDIS = redis.url;
  const store = tempDir();
  schedulers = [0, 1].map(() => start("scheduler", "--store", store));
  const urls: string[] = [];
  for (const { output } of schedulers) {
    await vi.waitUntil(() => output().includes("http://127"), 60_000);
    urls.push(String(output().match(/http:\/\/127[\d.:]+/)));
  }
  env.SLOTPOOL_SCHEDULER = urls.join();
  client = new SchedulerClient({ url: urls[1] as string, apiKey: KEY });
  [node, runner] = [start(...nodeArgs), start("runner")];
  await startPrometheus(urls[0] as string);
});

afterAll(async () => {
  for (const stop of stops.reverse()) await stop();
});

test("one job finds every daemon, and a token opens nothing but its own metrics", async () => {
  await expect.poll(() => valuesOf('up{job="slotpool"}')).toEqual([1, 1, 1, 1]);
  const { activeTargets } = await api("targets");
  const [own, other] = activeTargets.map(({ scrapeUrl }) => new URL(scrapeUrl));
  for (const path of ["/metrics", `/metrics${other.search}`, `/v1/about${own.search}`]) {
    expect((await fetch(own.origin + path)).status, path).toBe(401);
  }
});

test("the pool's figures are right with two schedulers", async () => {
  const model = { url: modelUrl, name: "scripted" };
  const config = { agent: { kind: "tool-loop", model, maxTurns: 1 } };
  const task = harborTask(rewardIf("[ -e done ]"));
  modelTurn = () => expect.poll(() => valuesOf("max(slotpool_pool_tenant_slots)")).toEqual([2]);
  // Twice, since a rate needs to see a series rise.
  for (const results of [2, 4]) {
    runId = await submit(client, [task], { config, secrets: {}, rollouts: 2 });
    expect(await collect(client, runId)).toMatchObject([{ reward: 1 }, { reward: 1 }]);
    modelTurn = async () => {};
    for (const counter of [
      "slotpool_grants_total",
      'slotpool_lease_ends_total{cause="finished"}',
      'slotpool_verdicts_total{passed="true"}',
      "slotpool_attempts_total",
      "slotpool_node_sandboxes_ended_total",
    ]) {
      await expect.poll(() => valuesOf(`sum(${counter})`), { message: counter }).toEqual([results]);
    }
  }
  await expect.poll(() => valuesOf('slotpool_pool_slots{state="free"}')).toEqual([2, 2]);
  expect(await valuesOf('sum(slotpool_model_tokens_total{kind="completion"})')).toEqual([40]);
});

test("every query of every dashboard gets data", async () => {
  const queries = readdirSync(deployed("grafana/dashboards"))
    .flatMap(
      (name) => JSON.parse(readFileSync(deployed("grafana/dashboards", name), "utf8")).panels,
    )
    .flatMap(({ targets }) => targets.map(({ expr }) => expr));
  expect(queries.length).toBeGreaterThan(40);
  const end = Date.now() / 1000;
  for (const text of queries) {
    const query = text.replaceAll("$__rate_interval", "5m").replaceAll("$node", ".*");
    const range = { query, start: String(end - 600), end: String(end), step: "0.5" };
    const values = (await api("query_range", range)).result.flatMap((series) => series.values);
    expect(
      values.some(([, value]) => Number.isFinite(Number(value))),
      query,
    ).toBe(true);
  }
});

test("promtool passes each daemon's metrics, which name no task, run or sandbox", async () => {
  for (const { scrapeUrl } of (await api("targets")).activeTargets) {
    const input = await (await fetch(scrapeUrl)).text();
    execFileSync("promtool", ["check", "metrics"], { input });
    expect(input.split("\n").filter((line) => !/^(#|slotpool_|$)/.test(line))).toEqual([]);
    expect(input).not.toMatch(/="(task|[^"]*[0-9a-f]{8}-[0-9a-f]{4})/);
  }
});

test("one rollout's id is in the JSON logs of all three daemons", () => {
  const messagesOf = (...daemons: (typeof node)[]) =>
    daemons
      .flatMap(({ output }) => output().trim().split("\n"))
      .map((line) => JSON.parse(line))
      .filter(({ rolloutId }) => rolloutId === `${runId}-0-1`)
      .map(({ msg }) => msg);
  expect(messagesOf(...schedulers).sort()).toEqual(["attempt claimed", "result recorded"]);
  expect(messagesOf(node)).toEqual(["sandbox started", "sandbox ended"]);
  expect(messagesOf(runner)).toEqual(["attempt finished"]);
});

test("killing a node fires its alert, and a runner that is stopped is no longer a target", async () => {
  const [{ nodeId }] = (await client.status()).nodes;
  const firing = `ALERTS{alertname="SlotpoolNodeDown", alertstate="firing", node="${nodeId}"}`;
  expect(await valuesOf(firing)).toEqual([]);
  node.child.kill("SIGKILL");
  runner.child.kill("SIGTERM");
  await expect.poll(() => valuesOf(firing)).toEqual([1]);
  await expect.poll(async () => (await api("targets")).activeTargets).toHaveLength(3);
  node = start(...nodeArgs);
  await expect.poll(() => valuesOf(firing)).toEqual([]);
});

test("a node that is told to stop does not count as down", async () => {
  node.child.kill("SIGTERM");
  await node.done;
  await expect.poll(() => valuesOf('slotpool_pool_nodes{state="drained"}')).toEqual([1, 1]);
  expect(await valuesOf("slotpool_pool_node_healthy")).toEqual([]);
});
