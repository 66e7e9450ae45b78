// `slotpool nodes`, `slotpool status` and `slotpool doctor`.
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { RemotePool } from "@slotpool/client";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { slotpool, spawnSlotpool } from "./support/cli.ts";
import { BASE_IMAGE } from "./support/docker.ts";
import { clientOf } from "./support/farm.ts";
import { startPool } from "./support/pool.ts";
import { tempDir } from "./support/temp.ts";

let pool: Awaited<ReturnType<typeof startPool>>;
beforeAll(async () => {
  pool = await startPool({
    slots: 2,
    args: ["--label", "disk=nvme", "--label", "zone=a"],
    env: { SLOTPOOL_QUOTA: "small=1,*=2" },
  });
});
afterAll(() => pool.stop());

const start = (...args: string[]) => spawnSlotpool(args, { env: { SLOTPOOL_SCHEDULER: pool.url } });
const run = (...args: string[]) => start(...args).done;

function leases() {
  const remote = new RemotePool(clientOf(pool.url));
  onTestFinished(() => remote.close());
  return remote;
}

test("nodes are listed, through the second scheduler where the first is away", async () => {
  const away = createServer((socket) => socket.destroy());
  await once(away.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void away.close());
  const urls = `http://127.0.0.1:${(away.address() as AddressInfo).port},${pool.url}`;
  const [text, json] = await Promise.all([
    slotpool(["nodes", "--scheduler", urls]),
    run("nodes", "list", "--json"),
  ]);
  expect(text.code, text.stderr).toBe(0);
  const [headings, row] = text.stdout.split("\n");
  expect(row).toMatch(new RegExp(`^${pool.nodeId} .* 0/2 .* disk=nvme,zone=a +well$`));
  expect(row.indexOf("well")).toBe(headings.indexOf("State"));
  expect(JSON.parse(json.stdout).nodes).toMatchObject([
    { nodeId: pool.nodeId, drained: false, capacity: { labels: { disk: "nvme", zone: "a" } } },
  ]);
});

test("status shows who waits, where and why, and a client's text stays inert", async () => {
  const remote = leases();
  const held = await remote.acquire({ tenant: "small" });
  const label = "red\u001b[31m\u009b\nline";
  const waiter = remote.acquire({ tenant: "small", priority: 5, label });
  await expect.poll(() => clientOf(pool.url).status()).toMatchObject({ waiting: 1 });

  const [text, json] = await Promise.all([run("status"), run("status", "--json")]);
  expect(text.stdout).toMatch(/\n1 +lease \S+ +red.\[31m. line +small +5 +1 +\d+s +.*quota/);
  expect(text.stdout + json.stdout).not.toMatch(/[^\P{Cc}\n]/u);
  expect(JSON.parse(json.stdout)).toMatchObject({ waiting: 1, line: [{ place: 1, label }] });
  await held.release();
  await waiter;
});

test("a drained node keeps its leases and gets no more, until it is restored", async () => {
  const remote = leases();
  const held = await remote.acquire({});
  const draining = start("nodes", "drain", pool.nodeId, "--wait", "--json");
  await expect.poll(draining.output).toContain("Waiting for 1 slot");
  const next = remote.acquire({});
  expect((await run("nodes")).stdout).toMatch(/1\/2 .* draining\n/);
  expect(draining.child.exitCode).toBeNull();

  await held.release();
  const { code, stdout } = await draining.done;
  expect(code).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({ drained: true, freeSlots: 2 });
  expect(await clientOf(pool.url).status()).toMatchObject({ waiting: 1 });

  expect((await run("nodes", "restore", pool.nodeId)).stdout).toContain("gets work again");
  expect((await next).slots).toHaveLength(1);
});

test.each(["drain", "restore"])("%s of an unknown node names the fix", async (verb) => {
  const { code, stderr } = await run("nodes", verb, "no/such");
  expect(code).toBe(2);
  expect(stderr).toMatch(/has no node "no\/such"\. List the nodes with: slotpool nodes/);
});

test("a node manager's address is not taken for a scheduler's", async () => {
  const [{ url }] = (await clientOf(pool.url).status()).nodes;
  const { code, stderr } = await slotpool(["runs", "follow", "any", "--scheduler", url]);
  expect(code).toBe(2);
  expect(stderr).toContain(`${url} is not a scheduler`);
});

async function doctor(args: string[], env: Record<string, string> = {}) {
  const all = ["doctor", "--json", "--image", BASE_IMAGE, "--scheduler", pool.url, ...args];
  const { code, stdout } = await slotpool(all, { env });
  const findings: { level: string; subject: string; message: string }[] =
    JSON.parse(stdout).findings;
  return { code, lines: findings.map((f) => `${f.level} ${f.subject}: ${f.message}`).join("\n") };
}

test("doctor reaches each part, and runs a sandbox here and on the pool", async () => {
  const { code, lines } = await doctor([]);
  expect(lines).toMatch(/^ok local sandbox: Started/m);
  expect(lines).toContain(`ok node ${pool.nodeId}: It answers`);
  expect(lines).toContain(`ok sandbox on ${pool.nodeId}: Started`);
  expect(code).toBe(0);
});

test("doctor names a wrong key and a missing engine, each with its fix", async () => {
  const DOCKER_HOST = `unix://${tempDir()}/none.sock`;
  const { code, lines } = await doctor([], {
    DOCKER_HOST,
    SLOTPOOL_API_KEY: "wrong-key-0123456789",
  });
  expect(lines).toMatch(/^problem Docker: .*none\.sock.*Start Docker/m);
  expect(lines).toMatch(/^problem scheduler: The API key was refused.*SLOTPOOL_API_KEY/m);
  expect(code).toBe(1);
});
