// One `slotpool up`, over TLS and at the debug level, with a tenant's key from `slotpool keys`.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect as connectTls } from "node:tls";
import { connect, SchedulerClient } from "@slotpool/client";
import { Redis } from "ioredis";
import { Agent, request } from "undici";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { shortTask as evalTask, ORACLE, onPool, runInfos, workspace } from "../eval-support.ts";
import { slotpool, spawnSlotpool } from "../support/cli.ts";
import { collect, harborTask, rewardIf, submit } from "../support/farm.ts";
import { startPool } from "../support/pool.ts";
import { startRedis } from "../support/redis.ts";
import { shortTask } from "../support/scheduler.ts";
import { startScriptedModel } from "../support/scripted-model.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { privateCa } from "./support.ts";

const [SHARED, MODEL_KEY, TASK_SECRET] = ["shared", "model", "task"].map(
  (name) => `${name}-canary-${randomUUID()}`,
);
let tls: Awaited<ReturnType<typeof privateCa>>;
let redis: Awaited<ReturnType<typeof startRedis>>;
let pool: Awaited<ReturnType<typeof startPool>>;
let operator: SchedulerClient;
let env: Record<string, string>;

beforeAll(async () => {
  [tls, redis] = await Promise.all([privateCa(), startRedis()]);
  const keyFile = join(tempDir(), "keys");
  writeFileSync(keyFile, SHARED);
  const args = Object.entries({
    "--api-key-file": keyFile,
    "--tls-cert": tls.cert,
    "--tls-key": tls.key,
    "--tls-ca": tls.ca,
    "--redis": redis.url,
    "--log-level": "debug",
  });
  pool = await startPool({ slots: 2, args: args.flat() });
  operator = new SchedulerClient({ url: pool.url, apiKey: SHARED, patienceMs: 0 });
  env = { SLOTPOOL_SCHEDULER: pool.url, SLOTPOOL_API_KEY: SHARED, SLOTPOOL_TLS_CA: tls.ca };
}, 120_000);

afterAll(async () => {
  vi.unstubAllEnvs();
  await dispatcher.close();
  await pool?.stop();
  await redis?.stop();
});

const dispatcher = new Agent({ connect });

async function call(url: string, options = {}) {
  const headers = { "x-api-key": SHARED, "content-type": "application/json" };
  return (await request(url, { dispatcher, headers, ...options })).body.text();
}

/** Of the scheduler, the node manager and the runner. */
async function listeners(): Promise<string[]> {
  const targets = async () => JSON.parse(await call(`${pool.url}/v1/targets`));
  await expect.poll(targets).toHaveLength(3);
  return (await targets()).map(({ targets, labels }) => `${labels.__scheme__}://${targets[0]}`);
}

test("every listener speaks TLS alone, and a client trusts only a CA that it is given", async () => {
  vi.stubEnv("SLOTPOOL_TLS_CA", "");
  await expect(operator.status()).rejects.toThrow("Name the file of its CA in SLOTPOOL_TLS_CA");
  vi.stubEnv("SLOTPOOL_TLS_CA", tls.ca);
  const folder = writeTree(tempDir(), { "trials/none": "" });
  const view = spawnSlotpool([
    "view",
    "--json",
    folder,
    "--tls-cert",
    tls.cert,
    "--tls-key",
    tls.key,
  ]);
  await expect.poll(view.output).toContain("}");
  const viewUrl = new URL(JSON.parse(view.output()).url).origin;
  expect(await call(`${viewUrl}/health`)).toContain("ok");
  for (const url of [...(await listeners()), viewUrl]) {
    expect(url).toMatch(/^https:/);
    await expect(fetch(`${url.replace("https", "http")}/health`)).rejects.toThrow();
  }
});

test("a renewed certificate is served with no restart", async () => {
  vi.stubEnv("SLOTPOOL_TLS_CA", tls.ca);
  const nameAt = async (url: string) => {
    const port = Number(new URL(url).port);
    const socket = connectTls({ host: "127.0.0.1", port, ca: readFileSync(tls.ca) });
    await once(socket, "secureConnect");
    const name = socket.getPeerCertificate().subject.CN;
    socket.destroy();
    return name;
  };
  const urls = await listeners();
  await tls.issue("second");
  await expect
    .poll(() => Promise.all(urls.map(nameAt)), { timeout: 20_000 })
    .toEqual(["second", "second", "second"]);
});

test("eval reaches the nodes over TLS too", async () => {
  const { cwd, args, out } = workspace(evalTask("a"));
  const overrides = [...onPool("remote_docker", pool.url), ORACLE];
  const { code, stderr } = await slotpool([...args, ...overrides], { cwd, env });
  expect(code, stderr).toBe(0);
  expect(runInfos(out)).toMatchObject([{ reward: 1 }]);
});

test("no secret is in a log, a metric, an output or a reply, or in Redis after its run", async () => {
  vi.stubEnv("SLOTPOOL_TLS_CA", tls.ca);
  const created = await slotpool(["keys", "create", "--tenant", "team", "--name", "CI"], { env });
  const key = created.stdout.trim();
  const tenant = new SchedulerClient({ url: pool.url, apiKey: key });
  const connection = new Redis(redis.url);
  onTestFinished(() => connection.disconnect());
  const inRedis = async () => {
    const read = {
      string: (name) => connection.get(name),
      hash: (name) => connection.hgetall(name),
      list: (name) => connection.lrange(name, 0, -1),
      set: (name) => connection.smembers(name),
      zset: (name) => connection.zrange(name, 0, -1),
      stream: (name) => connection.xrange(name, "-", "+"),
      none: () => "",
    };
    const names = await connection.keys("*");
    const values = names.map(async (name) => read[await connection.type(name)](name));
    return JSON.stringify([names, await Promise.all(values)]);
  };

  // The agent prints the task's secret. One model answers, and one repeats the key in an error.
  let [duringRun, watched] = ["", ""];
  const watch = async () => {
    const { runs } = await tenant.listRuns();
    const views = runs.map(({ id }) => call(`${pool.url}/v1/runs/${id}/rollouts/0/0`));
    watched = (await Promise.all(views)).join();
    return watched;
  };
  const model = await startScriptedModel(
    async ({ turn, body }) => {
      duringRun = await inRedis();
      if (body.model === "rude") return { status: 400, body: `Bad key ${MODEL_KEY}` };
      if (turn > 0) await expect.poll(watch).toMatch(/token is (\[redacted|task-canary)/);
      const command = "echo token is $TOKEN";
      return turn === 0 ? { calls: [["shell_exec", { id: "a", command }]] } : { content: "Done." };
    },
    { apiKey: MODEL_KEY },
  );
  onTestFinished(() => model.stop());
  const task = harborTask(`echo $TOKEN\n${rewardIf('[ -n "$TOKEN" ]')}`, {
    // biome-ignore lint/suspicious/noTemplateCurlyInString: a task's own template
    toml: '[environment.env]\nTOKEN = "${TOKEN}"\n',
  });
  const secrets = { modelApiKey: MODEL_KEY, variables: { TOKEN: TASK_SECRET } };
  const runIds = await Promise.all(
    ["polite", "rude"].map((name) => {
      const agent = { kind: "tool-loop", model: { url: model.url, name } };
      return submit(tenant, [task], { config: { agent }, secrets });
    }),
  );
  const results = (await Promise.all(runIds.map((runId) => collect(tenant, runId)))).flat();
  expect(results).toMatchObject([{ reward: 1 }, { failure: { cause: "model_rejected" } }]);
  expect(JSON.stringify(model.requests)).toContain(TASK_SECRET);
  expect(duringRun).toContain(":secrets");

  const noop = { config: { agent: { kind: "noop" } }, secrets };
  const groups = [{ task: shortTask("t"), rollouts: 1 }];
  await operator.drainNode(pool.nodeId);
  await tenant.submitRun("cancelled", { ...noop, groups });
  await tenant.cancelRun("cancelled");
  await collect(tenant, "cancelled");
  await operator.restoreNode(pool.nodeId);

  const paths = ["runs", "line", "status", "keys"].concat(
    runIds.flatMap((id) =>
      ["", "/manifest", "/results", "/rollouts/0/0"].map((end) => `runs/${id}${end}`),
    ),
  );
  const badRun = JSON.stringify({ secrets, config: secrets, groups: [secrets] });
  const filesIn = (folder: string) =>
    readdirSync(folder, { recursive: true })
      .map((name) => join(folder, String(name)))
      .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile())
      .map((path) => readFileSync(path, "latin1"));
  const revoked = await slotpool(["keys", "revoke", key], { env });
  const listed = await slotpool(["keys"], { env });
  expect(listed.stdout).toMatch(/client +team .* revoked .* CI/);
  await expect(tenant.listRuns()).rejects.toMatchObject({ code: "unauthorized" });

  const places = {
    replies: await Promise.all(paths.map((path) => call(`${pool.url}/v1/${path}`))),
    watched,
    refusals: await Promise.all(
      [badRun, badRun.slice(0, -2)].map((body) =>
        call(`${pool.url}/v1/runs/bad`, { method: "PUT", body }),
      ),
    ),
    metrics: await Promise.all((await listeners()).map((url) => call(`${url}/metrics`))),
    outputs: results.flatMap(({ folder }) => filesIn(folder)),
    commands: [created.stderr, revoked, listed],
    redis: [duringRun, await inRedis()],
    disk: filesIn(pool.dataDir),
    log: pool.output(),
  };
  expect(places.redis[1]).not.toContain(":secrets");
  expect(places.outputs.join()).toContain("[redacted]");
  const leaks = Object.entries(places).flatMap(([place, contents]) =>
    [SHARED, MODEL_KEY, TASK_SECRET, key]
      .filter((secret) => JSON.stringify(contents).includes(secret))
      .map((secret) => `${secret} in ${place}`),
  );
  expect(leaks).toEqual([]);
}, 120_000);
