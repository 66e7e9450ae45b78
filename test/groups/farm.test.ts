// A trainer's side of a real farm, through the SDK.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "@slotpool/sdk";
import { POOL_KEY } from "@slotpool/store";
import { Redis } from "ioredis";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { spawnSlotpool } from "../support/cli.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { API_KEY } from "../support/scheduler.ts";
import { startTokenServer, verifiedTexts } from "../support/scripted-tokens.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { warmthOf } from "../support/warm.ts";
import { ANSWER_TASK, deferred, startWholeFarm, type WholeFarm } from "./support.ts";

const SLOTS = 3;
let farm: WholeFarm;
let pool: Pool;
let task: Awaited<ReturnType<Pool["uploadTasks"]>>[number];

beforeAll(async () => {
  farm = await startWholeFarm(SLOTS);
  pool = new Pool({ url: farm.url, apiKey: API_KEY });
  [task] = await pool.uploadTasks(writeTree(tempDir(), { "answer.yaml": ANSWER_TASK }));
});

afterAll(async () => {
  await pool?.close();
  await farm?.stop();
});

const command = (text: string) => `\`\`\`bash\n${text}\n\`\`\``;
const SOLVE = command("echo yes > /tmp/answer");

async function serve(script, options?) {
  const server = await startTokenServer("vllm", script, options);
  onTestFinished(server.stop);
  const model = { dialect: "vllm", url: server.url, name: "toy", tokens: "tito" };
  return { server, config: { agent: { kind: "text", model } } };
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

// First, while the node has nothing warm from another test.
test("what the SDK announces is started ahead, and then taken", async () => {
  const warmth = () => warmthOf(farm.client);
  const batch = { config: { agent: { kind: "oracle" } }, rollouts: 1 } as const;
  const options = { workdir: "/announced", resources: { memoryMiB: 64 } };
  await pool.announce([task], batch);
  await pool.announceSandboxes(BASE_IMAGE, 1, { ...options, id: "mine" });
  await expect.poll(warmth).toEqual({ warm: 2, hits: 0 });

  const sandbox = await pool.sandbox(BASE_IMAGE, options);
  await Promise.all([pool.withdraw("mine"), sandbox.stop()]);
  expect((await warmth()).hits).toBe(1);
  const run = await pool.submit([task], batch);
  expect(await all(run.results())).toMatchObject([{ result: { reward: 1 } }]);
  await pool.withdraw();
  expect((await warmth()).hits).toBe(2);
});

test("an announcement is replaced, withdrawn or refused, and holds no variables", async () => {
  const redis = new Redis(farm.redisUrl);
  onTestFinished(() => redis.disconnect());
  const kept = async () => {
    const keys = await redis.keys(`${POOL_KEY}:announcement:*`);
    return Promise.all(keys.map((key) => redis.hget(key, "body")));
  };
  const other = new Pool({ url: farm.url, apiKey: API_KEY });
  const requires = { nodeId: "nobody" };
  await other.announce([task], { requires });
  await other.announceSandboxes(BASE_IMAGE, 1, { requires, env: { KEY: "hush" } });
  expect(await kept()).toEqual([expect.not.stringMatching(/hush|sandbox/)]);
  await other.announce([task], { requires, id: "named" });
  await other.close();
  expect(await kept()).toHaveLength(1);
  await pool.withdraw("named");
  expect(await kept()).toEqual([]);

  await expect(pool.announce([])).rejects.toThrow(/tasks.*must name a task/);
  await expect(pool.announce([task], { rollouts: 0 })).rejects.toThrow(/rollouts/);
  await expect(pool.announce([task], { ttlMs: 7_200_000 })).rejects.toThrow(/ttlMs.*3600000/);
});

test("first K of N comes with exact samples, and the rest stop calling and free their slots", async () => {
  let calls = 0;
  const { server, config } = await serve(async ({ turn }) => {
    if (turn > 0) return "Done.";
    return ++calls === SLOTS ? SOLVE : { fault: "hang" };
  });
  const run = await pool.submit([task], { config, rollouts: 5, keep: 1, policy: { version: 7 } });

  const [group, ...others] = await all(run.groups());
  expect(others).toEqual([]);
  expect(group).toMatchObject({
    cancelled: 4,
    rollouts: [{ result: { reward: 1 }, policyVersion: 7 }],
  });
  const { sample } = group.rollouts[0];
  expect(verifiedTexts(sample)).toEqual([`${SOLVE}<|im_end|>Done.<|im_end|>`]);
  expect(new Set(sample.segments[0].versions)).toEqual(new Set([-1, 7]));

  const causes = (await all(run.results())).map(({ result }) => result.failure?.cause);
  expect(causes.sort()).toEqual([...Array(4).fill("cancelled"), undefined]);
  await expect.poll(server.abandoned).toBe(calls - 1);
  expect(await farm.freeSlots()).toBe(SLOTS);
  expect((await run.counts()).rollouts).toEqual({
    delivered: 1,
    cancelled: 4,
    stale: 0,
    unused: 0,
  });
  expect(await all(pool.run(run.id).groups({ cursor: group.cursor }))).toEqual([]);
  const folder = tempDir();
  await run.download(group.rollouts[0], folder);
  expect(readdirSync(folder)).toContain("trajectory.json");
});

test("a running rollout moves to an announced address, and each token has its own version", async () => {
  const next = await serve(() => "Done.");
  const { config } = await serve(async ({ turn }) => {
    if (turn === 0) return SOLVE;
    await run.announcePolicy({ version: 2, urls: [next.server.url] });
    return { fault: "abort" };
  });
  const run = await pool.submit([task], { config, policy: { version: 1 } });

  const [{ rollouts }] = await all(run.groups());
  expect(rollouts).toMatchObject([
    { result: { reward: 1 }, earlierFailures: [], policyVersion: 1 },
  ]);
  const { segments, calls } = rollouts[0].sample;
  const versions = calls.map(({ start, end }) => [
    ...new Set(segments[0].versions.slice(start, end)),
  ]);
  expect(versions).toEqual([[1], [2]]);
  expect(next.server.requests).toHaveLength(1);
});

test("a running rollout that is older than dropBefore is stopped, and counted", async () => {
  const { server, config } = await serve(async ({ turn }) => {
    if (turn === 0) return SOLVE;
    await run.announcePolicy({ version: 5, dropBefore: 4 });
    return { fault: "hang" };
  });
  const run = await pool.submit([task], { config, policy: { version: 3 } });

  expect(await all(run.groups())).toMatchObject([{ stale: 1, rollouts: [] }]);
  await expect.poll(server.abandoned).toBe(1);
});

test("a server that gives no ids fails the run, and the error names the option", async () => {
  const { server, config } = await serve(() => SOLVE, { lacks: ["return_token_ids"] });
  const run = await pool.submit(Array(40).fill(task), { config });

  await expect(all(run.groups())).rejects.toMatchObject({
    code: "tokens_unavailable",
    message: expect.stringContaining("return_token_ids"),
  });
  await all(run.results());
  expect(server.requests.length).toBeLessThanOrEqual(SLOTS);
});

test("the SDK runs commands, moves files and forks a snapshot", async () => {
  const local = writeTree(tempDir(), { "@odd/name.txt": "é", "run.sh": "" });
  const sandbox = await pool.sandbox(BASE_IMAGE, { workdir: "/work", env: { A: "b" } });
  await sandbox.writeFile("deep/bytes", Buffer.from([0, 255]));
  await sandbox.uploadFolder(local, "in");
  await sandbox.uploadFile(join(local, "@odd/name.txt"), "/tmp/one");
  expect(await sandbox.exec("ln -s /etc in/link; cat /tmp/one; echo $A >&2; exit 3")).toMatchObject(
    {
      exitCode: 3,
      stdout: "é",
      stderr: "b\n",
    },
  );
  const stop = new AbortController();
  const slow = sandbox.exec("echo; sleep 600", {
    signal: stop.signal,
    onOutput: () => stop.abort(),
  });
  expect((await slow).outcome).toBe("killed");
  await expect(sandbox.readFile("deep")).rejects.toThrow(/is no file/);
  await expect(sandbox.readFile("deep/bytes", { maxBytes: 1 })).rejects.toThrow(/Raise maxBytes/);
  await expect(sandbox.downloadFolder("in", tempDir(), { maxBytes: 9 })).rejects.toThrow(
    /maxBytes/,
  );

  const snapshot = await sandbox.snapshot({ ttlMs: 600_000 });
  await sandbox.stop();
  const [first, second] = await pool.fork(snapshot, 2);
  expect([...(await first.readFile("deep/bytes"))]).toEqual([0, 255]);
  expect((await second.exec("echo $A")).stdout).toBe("b\n");
  const copy = tempDir();
  await second.downloadFolder("in", copy);
  await second.downloadFile("/tmp/one", join(copy, "one"));
  expect(readdirSync(copy).sort()).toEqual(["@odd", "one", "run.sh"]);
  expect(readFileSync(join(copy, "one"), "utf8")).toBe("é");

  await Promise.all([first.stop(), second.stop()]);
  expect(await farm.freeSlots()).toBe(SLOTS);
  expect(await pool.snapshots()).toMatchObject([{ id: snapshot.id }]);
  await pool.deleteSnapshot(snapshot.id);
  expect(await pool.snapshots()).toEqual([]);
});

test("killing a node in the middle of a batch causes retries, and changes no reward", async () => {
  const args = ["--scheduler", farm.url, "--listen", "127.0.0.1:0", "--data-dir", tempDir()];
  const startNode = async () => {
    const node = spawnSlotpool(["node", ...args, "--slots", "2"], {
      env: { SLOTPOOL_API_KEY: API_KEY },
    });
    await expect.poll(node.output).toContain("joined the pool");
    return node;
  };
  const [{ nodeId: survivor }] = (await pool.status()).nodes;
  const doomed = await startNode();
  const redis = new Redis(farm.redisUrl);
  onTestFinished(async () => {
    redis.disconnect();
    doomed.child.kill("SIGKILL");
    await doomed.done;
    // It finds its sandboxes again, and removes them.
    const { child, done } = await startNode();
    child.kill("SIGINT");
    await done;
  });

  // The policy solves the even tasks, in two steps. Every slot stops between them until the kill.
  const killed = deferred();
  let halfway = 0;
  const { config } = await serve(async ({ prompt, turn }) => {
    const answer = Number(/Task (\d+)/.exec(prompt)[1]) % 2 === 0 ? "yes" : "no";
    if (turn === 0) return command(`echo ${answer} > /tmp/draft`);
    halfway++;
    await killed.promise;
    return turn === 1 ? command("mv /tmp/draft /tmp/answer") : "Done.";
  });
  const tasks = [0, 1, 2, 3].map((at) => ({ ...task, instruction: `Task ${at}` }));
  const run = await pool.submit(tasks, { config, rollouts: 2 });
  await expect.poll(() => halfway).toBe(SLOTS + 2);
  doomed.child.kill("SIGKILL");
  await doomed.done;
  killed.resolve();
  // Rather than wait for the minute after which a silent node is lost.
  const { nodeId } = (await pool.status()).nodes.find((node) => node.nodeId !== survivor);
  await redis.zadd(`${POOL_KEY}:nodes:seen`, -60_000, nodeId);

  const groups = (await all(run.groups())).sort((a, b) => a.group - b.group);
  expect(groups.map(({ rollouts }) => rollouts.map(({ result }) => result.reward))).toEqual([
    [1, 1],
    [0, 0],
    [1, 1],
    [0, 0],
  ]);
  const rollouts = groups.flatMap((group) => group.rollouts);
  const causes = rollouts.flatMap(({ earlierFailures }) =>
    earlierFailures.map(({ cause }) => cause),
  );
  expect(causes).toEqual(["node_lost", "node_lost"]);
  for (const { sample } of rollouts) expect(sample.calls).toHaveLength(3);
});
