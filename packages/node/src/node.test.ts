import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import type { SlotGrant, Waiting } from "@slotpool/protocol";
import { describe, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../../../test/support/docker.ts";
import { blobs, containerOf, containersOf, nodeForTest, run } from "../../../test/support/node.ts";
import { tempDir } from "../../../test/support/temp.ts";
import { connectionTo, findEngine } from "./engine/address.ts";
import { type Node, openNode } from "./index.ts";
import { ownerLabels } from "./owner.ts";

const spec = { image: BASE_IMAGE };
const leaseEnded = { code: "lease_ended" };

function grantOf(node: Node, changes: Partial<SlotGrant> = {}): SlotGrant {
  const place = { nodeId: node.id, nodeUrl: "", slot: 0, fence: 5 };
  return { leaseId: "a", tenant: "t", resources: {}, maxLifeMs: 3_600_000, ...place, ...changes };
}

async function createLabelled(labels: Record<string, string>): Promise<string> {
  const flags = Object.entries(labels).map(([name, value]) => `--label=${name}=${value}`);
  const id = await docker("create", ...flags, BASE_IMAGE, "true");
  onTestFinished(async () => void (await docker("rm", "--force", id)));
  return id;
}

const allContainers = (): Promise<string> => docker("ps", "--all", "--quiet", "--no-trunc");

test("40 sandboxes that are asked for at once start a few at a time, while a running one answers", async () => {
  const { node, start } = await nodeForTest({ slots: 40, startsAtOnce: 4 });
  const first = await start();
  const starting = Promise.all(Array.from({ length: 39 }, () => start()));
  await expect.poll(() => node.state().startsInFlight).toBeGreaterThan(30);
  expect((await run(first, "echo here")).stdout).toBe("here\n");
  expect(node.state().startsInFlight).toBeGreaterThan(0);
  const sandboxes = [first, ...(await starting)];
  const times = await docker(
    "inspect",
    "-f",
    "{{.Created}} {{.State.StartedAt}}",
    ...(await containersOf(node.id)),
  );
  const spans = times.split("\n").map((line) => line.split(" ").map(Date.parse));
  const overlaps = spans.map(([at]) => spans.filter(([from, to]) => from <= at && at < to).length);
  expect(Math.max(...overlaps)).toBeLessThanOrEqual(4);
  const own = await Promise.all(sandboxes.map((each) => run(each, "readlink /proc/1/ns/net")));
  expect(new Set(own.map(({ stdout }) => stdout)).size).toBe(40);
  expect(await containersOf(node.id)).toHaveLength(40);
  expect(node.state()).toMatchObject({ startsInFlight: 0, problem: null });
});

describe("a slot", () => {
  test("holds one sandbox at a time, a dying one included", async () => {
    const { node } = await nodeForTest();
    const slot = await node.slot(grantOf(node));
    expect(await node.slot(grantOf(node))).toBe(slot);
    const [first, twin] = [slot.start(spec), slot.start(spec)];
    await expect(twin).rejects.toMatchObject({ code: "conflict" });
    const container = await containerOf(await first);
    await expect(slot.start(spec)).rejects.toMatchObject({ code: "conflict" });
    await (await first).stop();
    await slot.start(spec);
    expect(await containersOf(node.id)).not.toContain(container);
  });

  test("is free again, with nothing left, after a start that was given up", async () => {
    const { node } = await nodeForTest();
    const slot = await node.slot(grantOf(node));
    const controller = new AbortController();
    const starting = slot.start(spec, controller.signal);
    setTimeout(() => controller.abort(new Error("gave up")), 20);
    await expect(starting).rejects.toThrow("gave up");
    await slot.start(spec);
    expect(await containersOf(node.id)).toHaveLength(1);
  });

  test("goes to a higher fence, and never back to a lower or an ended one", async () => {
    const { node } = await nodeForTest();
    const old = await node.slot(grantOf(node));
    const sandbox = await old.start(spec);
    const next = grantOf(node, { leaseId: "b", fence: 6 });
    await node.slot(next);
    expect((await sandbox.ended).cause).toBe("lease_ended");
    await expect(old.start(spec)).rejects.toMatchObject(leaseEnded);
    await expect(node.slot(grantOf(node, { leaseId: "c" }))).rejects.toMatchObject(leaseEnded);
    expect(node.state().holdings).toEqual([next]);

    await node.endLease("b");
    await expect(node.slot(next)).rejects.toMatchObject(leaseEnded);
    await expect(node.slot({ ...next, slot: 1 })).rejects.toMatchObject(leaseEnded);
    expect(node.state().holdings).toEqual([]);
  });

  test.each([
    [{ nodeId: "other" }, "lease_ended"],
    [{ slot: 40 }, "lease_ended"],
    [{ resources: { cpus: 9999 } }, "never_fits"],
  ])("refuses a grant with %j", async (changes, code) => {
    const { node } = await nodeForTest();
    await expect(node.slot(grantOf(node, changes))).rejects.toMatchObject({ code });
  });

  test("ends its lease at the maximum life", async () => {
    const { node } = await nodeForTest();
    await node.slot(grantOf(node, { maxLifeMs: 1 }));
    await expect.poll(() => node.state().holdings).toEqual([]);
    await expect(node.slot(grantOf(node))).rejects.toThrow("maximum life");
  });

  test("waits for the memory that another slot holds, whatever was granted", async () => {
    const { node } = await nodeForTest({ memoryOvercommit: 1 });
    const resources = { memoryMiB: node.state().capacity.memoryMiB };
    const first = await (await node.slot(grantOf(node, { resources }))).start(spec);
    const container = await containerOf(first);
    const second = (await node.slot(grantOf(node, { resources, slot: 1 }))).start(spec);
    await run(first, "true", { fresh: true });
    expect(await containersOf(node.id)).toEqual([container]);
    await first.stop();
    await second;
    expect(await containersOf(node.id)).not.toContain(container);
  });
});

describe("a node with a data folder", () => {
  test("after a crash has its id, fences and holdings, and removes only its own containers", async () => {
    const [dataDir, crashed] = [tempDir(), tempDir()];
    const { node, close } = await nodeForTest({ dataDir });
    await node.slot(grantOf(node));
    await node.slot(grantOf(node, { leaseId: "over", slot: 1 }));
    await node.endLease("over");
    cpSync(join(dataDir, "journal.json"), join(crashed, "journal.json"));
    await close();
    const own = await createLabelled({ "slotpool.node": node.id });
    const foreign = await createLabelled({ "slotpool.node": `${node.id}-other` });

    const { node: again } = await nodeForTest({ dataDir: crashed });
    expect(again.state()).toMatchObject({ nodeId: node.id, holdings: [grantOf(node)] });
    await expect(again.slot(grantOf(node, { leaseId: "over", slot: 1 }))).rejects.toMatchObject(
      leaseEnded,
    );
    expect(await allContainers()).not.toContain(own);
    expect(await allContainers()).toContain(foreign);
  });

  test.each(["short", "long".repeat(30)])(
    "keeps a second node out of the folder %s",
    async (name) => {
      const dataDir = join(tempDir(), name);
      const first = await nodeForTest({ dataDir });
      await expect(openNode({ blobs, dataDir })).rejects.toMatchObject({
        code: "conflict",
        message: expect.stringContaining(dataDir),
      });
      await first.close();
      expect((await nodeForTest({ dataDir })).node.id).toBe(first.node.id);
    },
  );

  test("takes over the lock of a process that was killed", async () => {
    const dataDir = tempDir();
    const die =
      'net.createServer().listen("node.lock", () => process.kill(process.pid, "SIGKILL"))';
    expect(spawnSync(process.execPath, ["-e", die], { cwd: dataDir }).signal).toBe("SIGKILL");
    expect((await nodeForTest({ dataDir })).node.state().problem).toBeNull();
  });

  test("refuses a journal that it cannot read, and leaves it as it is", async () => {
    const file = join(tempDir(), "journal.json");
    writeFileSync(file, '{"version":2}');
    await expect(openNode({ blobs, dataDir: join(file, "..") })).rejects.toThrow(file);
    expect(readFileSync(file, "utf8")).toBe('{"version":2}');
  });
});

test("a node removes the containers of dead processes on this host, and no others", async () => {
  const dead = { "slotpool.owner-process": `${spawnSync("true").pid}/1` };
  const orphan = await createLabelled({ ...ownerLabels(), ...dead });
  const alive = await createLabelled(ownerLabels());
  const elsewhere = await createLabelled({ ...dead, "slotpool.owner-host": "elsewhere" });
  const { start } = await nodeForTest();
  const left = await allContainers();
  expect([orphan, alive, elsewhere].map((id) => left.includes(id))).toEqual([false, true, true]);
  const labels = await docker(
    "inspect",
    "-f",
    "{{json .Config.Labels}}",
    await containerOf(await start()),
  );
  expect(JSON.parse(labels)).toMatchObject(ownerLabels());
});

describe("LocalPool", () => {
  test("serves in order, says why it waits, and lets a waiter leave", async () => {
    const { pool } = await nodeForTest({ slots: 2 });
    const held = await pool.acquire({});
    const told: Waiting[] = [];
    const leaving = new AbortController();
    const large = pool.acquire({ slots: 2 }, { signal: leaving.signal });
    const small = pool.acquire({}, { onWait: (waiting) => told.push(waiting) });
    expect(told).toEqual([{ place: 2, reason: "waiting for the node's slots (2)" }]);
    leaving.abort(new Error("gave up"));
    await expect(large).rejects.toThrow("gave up");
    expect((await small).slots[0]?.grant.slot).toBe(1);

    const next = pool.acquire({});
    await Promise.all([held.release(), held.release()]);
    expect((await next).slots[0]?.grant.slot).toBe(0);
    expect(held.signal.aborted).toBe(false);
    const last = expect(pool.acquire({})).rejects.toMatchObject({ code: "cancelled" });
    await pool.close();
    await last;
  });

  test("counts the CPUs that leases state", async () => {
    const { node, pool } = await nodeForTest({ cpuOvercommit: 1 });
    const resources = { cpus: node.state().capacity.cpus };
    const held = await pool.acquire({ resources });
    await pool.acquire({});
    let reason = "";
    const onWait = (waiting: Waiting): void => {
      reason = waiting.reason;
    };
    const waiting = pool.acquire({ resources }, { onWait });
    expect(reason).toContain("CPUs");
    await held.release();
    await waiting;
  });

  test.each([
    [{ slots: 41 }, "slots (40)"],
    [{ resources: { cpus: 9999 } }, "CPUs"],
    [{ resources: { memoryMiB: 1e9 } }, "MiB of memory"],
  ])("refuses %j at once, naming the limit", async (request, limit) => {
    const { pool } = await nodeForTest();
    await expect(pool.acquire(request)).rejects.toMatchObject({
      code: "never_fits",
      message: expect.stringContaining(limit),
    });
  });

  test("tells a holder whose lease the node ended, and frees its slot", async () => {
    const { node, pool } = await nodeForTest({ slots: 1 });
    const lease = await pool.acquire({});
    await node.endLease(lease.id);
    expect(lease.signal.reason).toMatchObject(leaseEnded);
    expect((await pool.acquire({})).slots).toHaveLength(1);
  });
});

describe("an engine", () => {
  /** A way to the real engine that the test can cut. */
  async function startRelay(): Promise<{
    dockerHost: string;
    cut(): void;
    setMode(mode: "up" | "down" | "hung"): Promise<void>;
  }> {
    const { socketPath, host, port = 0 } = connectionTo(findEngine(undefined, process.env));
    const path = join(tempDir(), "engine.sock");
    const sockets = new Set<Socket>();
    const track = (socket: Socket): Socket => {
      sockets.add(socket);
      return socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    };
    let isHung = false;
    const server = createServer((client) => {
      track(client);
      if (isHung) return;
      const engine = track(socketPath ? connect(socketPath) : connect(port, host));
      client
        .on("close", () => engine.destroy())
        .pipe(engine)
        .pipe(client);
    });
    const cut = (): void => {
      for (const socket of sockets) socket.destroy();
    };
    const setMode = async (mode: "up" | "down" | "hung"): Promise<void> => {
      isHung = mode === "hung";
      if (mode === "down") server.close();
      else if (!server.listening) await once(server.listen(path), "listening");
      cut();
    };
    await setMode("up");
    onTestFinished(() => setMode("down"));
    return { dockerHost: `unix://${path}`, cut, setMode };
  }

  test("that is not there is named, with the fix", async () => {
    const dockerHost = `unix://${tempDir()}/none.sock`;
    await expect(openNode({ blobs, dockerHost })).rejects.toMatchObject({
      code: "engine_failed",
      message: expect.stringMatching(/none\.sock.*DOCKER_HOST/),
    });
  });

  test("that is lost ends its sandboxes with that cause, and is used again once back", async () => {
    const relay = await startRelay();
    const { node, start } = await nodeForTest({ dockerHost: relay.dockerHost });
    const sandbox = await start();
    const { result } = sandbox.exec({ command: "sleep 600" });
    await relay.setMode("down");
    await expect(result).rejects.toMatchObject({
      code: expect.stringMatching(/engine_failed|sandbox_ended/),
    });
    expect((await sandbox.ended).cause).toBe("engine_failed");
    expect(node.state().problem).toContain(relay.dockerHost);
    await expect(start()).rejects.toMatchObject({ code: "engine_failed" });

    await relay.setMode("up");
    await expect.poll(() => node.state().problem).toBeNull();
    await expect.poll(() => containersOf(node.id)).toEqual([]);
    expect((await run(await start(), "echo back")).stdout).toBe("back\n");
  });

  test("whose connections break cuts the command, keeps the sandbox and still hears of kills", async () => {
    const relay = await startRelay();
    const sandbox = await (await nodeForTest({ dockerHost: relay.dockerHost })).start();
    const { result } = sandbox.exec({ command: "echo begun; sleep 600" }, relay.cut);
    await expect(result).rejects.toMatchObject({ code: "command_cut" });
    expect((await run(sandbox, "pgrep -cx sleep")).stdout).toBe("0\n");
    relay.cut();
    await docker("kill", await containerOf(sandbox));
    expect((await sandbox.ended).cause).toMatch(/sandbox_killed|engine_failed/);
  });

  test("that hangs is the node's problem until it answers", async () => {
    const relay = await startRelay();
    const { node } = await nodeForTest({ dockerHost: relay.dockerHost });
    await relay.setMode("hung");
    await expect.poll(() => node.state().problem).toContain("no answer");
    await relay.setMode("up");
    await expect.poll(() => node.state().problem).toBeNull();
  });
});
