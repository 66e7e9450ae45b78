import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { remoteSlot } from "@slotpool/client";
import type { Sandbox, Slot } from "@slotpool/protocol";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../support/docker.ts";
import { containerOf, countOf } from "../support/node.ts";
import { API_KEY, type Cluster, containers, startCluster, stdoutOf } from "./cluster.ts";
import { nodeProcess } from "./process.ts";
import { startProxy } from "./proxy.ts";

const SPEC = { image: BASE_IMAGE };
const CUT = { code: "command_cut" };
/** A loaded machine may take longer over a restart than a client waits by default. */
const PATIENCE_MS = 150_000;

let cluster: Cluster;
beforeEach(async () => {
  cluster = await startCluster();
});
afterEach(() => cluster.stop());

async function slotOf(nodeUrl?: string): Promise<Slot> {
  const lease = await cluster.pool.acquire({});
  const { grant } = lease.slots[0];
  const options = { apiKey: API_KEY, leaseSignal: lease.signal, patienceMs: PATIENCE_MS };
  const slot = remoteSlot({ ...grant, nodeUrl: nodeUrl ?? grant.nodeUrl }, options);
  onTestFinished(slot.release);
  return slot;
}

const start = async (): Promise<Sandbox> => (await slotOf()).start(SPEC);

/** Reaches into a sandbox while its node manager cannot. */
const inside = async (sandbox: Sandbox, command: string): Promise<string> =>
  docker("exec", await containerOf(sandbox), "sh", "-c", command);

/** Prints far more than any pipe holds, dies of a failed write, and counts its rounds in a file. */
const printer = (file: string): string =>
  `set -e; while :; do printf '%200000s'; printf '%9s' >&2; echo >> ${file}; sleep 0.05; done`;

async function expectPrinting(sandbox: Sandbox, file: string): Promise<void> {
  const rounds = async (): Promise<number> => Number(await inside(sandbox, `cat ${file} | wc -l`));
  const before = await rounds();
  await expect.poll(rounds).toBeGreaterThan(before + 15);
}

async function createLabelled(...labels: string[]): Promise<string> {
  const id = await docker(
    "create",
    ...labels.map((label) => `--label=${label}`),
    BASE_IMAGE,
    "true",
  );
  onTestFinished(async () => void (await docker("rm", "--force", id)));
  return id.slice(0, 12);
}

test("a client rides through a killed node manager, and only its running command is cut", async () => {
  const node = await nodeProcess(cluster);
  const sandbox = await (await slotOf()).start({ ...SPEC, workdir: "/job", env: { "a.b": "c" } });
  await stdoutOf(sandbox, `echo kept > file; (${printer("/background")}) &`);
  const terminal = await sandbox.openTerminal({
    command: `until [ -e /go ]; do sleep 0.05; done; ${printer("/terminal")}`,
  });
  const cut = sandbox.exec({ command: "echo ran >> /runs; sleep 600" });
  const verifier = sandbox.exec({ command: "sleep 600", fresh: true, user: "nobody" });
  await expect.poll(() => countOf(sandbox, "sleep 600")).toBe(2);

  await node.kill();
  await inside(sandbox, "touch /go");
  const sentMeanwhile = stdoutOf(sandbox, "cat file; printenv a.b; pgrep -cfx 'sleep 600'");
  await node.start();

  expect(await sentMeanwhile).toBe("kept\nc\n0\n");
  await expect(cut.result).rejects.toMatchObject(CUT);
  await expect(verifier.result).rejects.toMatchObject(CUT);
  expect(await stdoutOf(sandbox, "cat /runs")).toBe("ran\n");
  await expect(terminal.read(0, 0)).rejects.toMatchObject(CUT);
  await expect(terminal.write(Buffer.from("x"))).rejects.toMatchObject(CUT);
  await expect(terminal.resize(9, 9)).rejects.toMatchObject(CUT);
  await expect(terminal.close()).rejects.toMatchObject(CUT);
  await Promise.all([expectPrinting(sandbox, "/background"), expectPrinting(sandbox, "/terminal")]);
  const next = await sandbox.openTerminal({ command: "echo again" });
  await expect.poll(async () => (await next.read(0, 0)).bytes.toString()).toContain("again");
  expect(sandbox.awayMs()).toBeGreaterThan(0);
});

test("a restart removes orphans alone, and blames the agent only for what was seen", async () => {
  const node = await nodeProcess(cluster);
  const slot = await slotOf();
  const { nodeId, nodeUrl } = slot.grant;
  const proxy = await startProxy(nodeUrl);
  onTestFinished(proxy.stop);
  const [kept, stopped, hungUp, exited] = await Promise.all([
    slot.start(SPEC),
    start(),
    start(),
    (await slotOf(proxy.url)).start({ ...SPEC, command: ["sleep", "600"] }),
  ]);
  await hungUp.openTerminal({ command: "exec sleep 700" });
  // This holder hears nothing of its sandbox's end before the restart.
  proxy.mode = "down";
  proxy.cutAll();
  await inside(exited, "pkill sleep").catch(() => {});
  await expect.poll(() => containerOf(exited)).toBe("");
  // The journal is written in order, so it has that end once it has this terminal.
  await kept.openTerminal({ command: "sleep 600" });

  await node.kill();
  await docker("kill", await containerOf(stopped));
  await inside(hungUp, "pkill -HUP -fx 'sleep 700'");
  await createLabelled(
    `slotpool.node=${nodeId}`,
    `slotpool.lease=${slot.grant.leaseId}`,
    "slotpool.sandbox=sb-half",
  );
  const foreign = await createLabelled(`slotpool.node=${nodeId}-other`);
  await node.start();
  proxy.mode = "up";

  const ends = await Promise.all([stopped, hungUp, exited].map(({ ended }) => ended));
  expect(ends).toMatchObject([
    { cause: "node_lost", message: expect.stringContaining("stopped while") },
    { cause: "node_lost", message: expect.stringContaining("terminal") },
    { cause: "exited" },
  ]);
  await expect.poll(() => containers(`slotpool.node=${nodeId}`)).toEqual([await containerOf(kept)]);
  expect(await containers(`slotpool.node=${nodeId}-other`)).toEqual([foreign]);
});

test("a terminal with unread output when its node manager dies survives, or its sandbox ends as ours", async () => {
  const node = await nodeProcess(cluster);
  const sandbox = await start();
  await sandbox.openTerminal({
    command: `until [ -e /go ]; do sleep 0.05; done; echo; touch /said; ${printer("/terminal")}`,
  });
  node.signal("SIGSTOP");
  await inside(sandbox, "touch /go; until [ -e /said ]; do sleep 0.05; done");
  await node.kill();
  await node.start();
  const isAlive = await stdoutOf(sandbox, "true").then(
    () => true,
    () => false,
  );
  if (isAlive) await expectPrinting(sandbox, "/terminal");
  else expect((await sandbox.ended).cause).toBe("node_lost");
});

test("a start whose reply is lost across a restart gives one sandbox", async () => {
  const node = await nodeProcess(cluster);
  const [{ url }] = (await cluster.scheduler.status()).nodes;
  const proxy = await startProxy(url);
  onTestFinished(proxy.stop);
  const slot = await slotOf(proxy.url);
  const restarted = new AbortController();
  proxy.once(/starts/, { replyBytes: 0 });
  proxy.once(/starts/, { until: once(restarted.signal, "abort") });
  const starting = slot.start(SPEC);
  await expect.poll(() => proxy.count(/starts/)).toBeGreaterThan(1);
  // This second asker is answered once the sandbox is up, however slow the start.
  const path = proxy.requests.find((line) => line.includes("/starts/"))?.split(" ")[1];
  const headers = { "x-api-key": API_KEY, "content-type": "application/json" };
  const body = JSON.stringify({ grant: slot.grant, spec: SPEC });
  const first = await (await fetch(url + path, { method: "PUT", headers, body })).json();

  await node.kill();
  await node.start();
  restarted.abort();
  const sandbox = await starting;
  expect(sandbox.id).toBe(first.id);
  expect(await containers(`slotpool.lease=${slot.grant.leaseId}`)).toHaveLength(1);
  expect(await stdoutOf(sandbox, "echo hi")).toBe("hi\n");
});

test("a drain that is cut short leaves its sandboxes to the next start, even one with fewer slots", async () => {
  const node = await nodeProcess(cluster, "--drain-timeout", "1s");
  const slots = [await slotOf(), await slotOf(), await slotOf()];
  const [first, second] = await Promise.all([slots[0].start(SPEC), slots[1].start(SPEC)]);
  await second.openTerminal({ command: printer("/terminal") });
  node.signal("SIGTERM");
  expect(await node.exited()).toEqual({ code: 0, log: expect.stringContaining("to adopt") });

  await node.start("--slots", "1");
  expect(await Promise.all([first, second].map((each) => stdoutOf(each, "echo hi")))).toEqual([
    "hi\n",
    "hi\n",
  ]);
  await expectPrinting(second, "/terminal");
  await expect(slots[2].start(SPEC)).rejects.toMatchObject({ code: "lease_ended" });
  await first.stop();
  const waiting = slots[0].start(SPEC);
  await expect.poll(() => containerOf(first)).toBe("");
  expect(await containers(`slotpool.node=${slots[0].grant.nodeId}`)).toEqual([
    await containerOf(second),
  ]);
  await second.stop();
  expect(await stdoutOf(await waiting, "echo hi")).toBe("hi\n");
});

test("a command that finishes in time while its node manager is paused has not timed out", async () => {
  const node = await nodeProcess(cluster);
  const sandbox = await start();
  const timeoutMs = 5000;
  // Its output is more than the engine buffers, so it cannot even finish until the node reads again.
  const command = "echo begun; until [ -e /go ]; do sleep 0.05; done; head -c 20M /dev/zero";
  const paused = new AbortController();
  const { result } = sandbox.exec({ command, timeoutMs }, () => {
    if (!paused.signal.aborted) node.signal("SIGSTOP");
    paused.abort();
  });
  await once(paused.signal, "abort");
  await Promise.all([inside(sandbox, "touch /go"), sleep(timeoutMs)]);
  node.signal("SIGCONT");
  expect(await result).toMatchObject({ outcome: "exited", exitCode: 0 });
  expect(sandbox.awayMs()).toBeGreaterThanOrEqual(timeoutMs / 2);
});
