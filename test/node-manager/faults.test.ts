import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { remoteSlot } from "@slotpool/client";
import type { NodeManager } from "@slotpool/node-manager";
import { outputText, type Sandbox, type Slot, SlotpoolError } from "@slotpool/protocol";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../support/docker.ts";
import { API_KEY, type Cluster, containers, startCluster, stdoutOf, tarOf } from "./cluster.ts";
import { type FaultProxy, startProxy } from "./proxy.ts";

const SPEC = { image: BASE_IMAGE };
const ENDED = { code: "sandbox_ended" };
const DROP_REPLY = { replyBytes: 0 };

let cluster: Cluster;
let node: NodeManager;
beforeAll(async () => {
  cluster = await startCluster();
  node = await cluster.addNode();
});
afterAll(async () => {
  await cluster.stop();
  expect(await containers(`slotpool.node=${node.nodeId}`)).toEqual([]);
});

interface Proxied {
  slot: Slot;
  proxy: FaultProxy;
  leaseEnd: AbortController;
  release(): Promise<void>;
}

/** A leased slot, reached through a proxy of its own. */
async function proxiedSlot(patienceMs?: number): Promise<Proxied> {
  const lease = await cluster.pool.acquire({});
  const proxy = await startProxy(node.url);
  const leaseEnd = new AbortController();
  const slot = remoteSlot(
    { ...lease.slots[0].grant, nodeUrl: proxy.url },
    { apiKey: API_KEY, leaseSignal: leaseEnd.signal, patienceMs },
  );
  const release = async (): Promise<void> => {
    await Promise.all([slot.release(), lease.release()]);
    await proxy.stop();
  };
  return { slot, proxy, leaseEnd, release };
}

async function slotForTest(patienceMs?: number): Promise<Proxied> {
  const proxied = await proxiedSlot(patienceMs);
  onTestFinished(proxied.release);
  return proxied;
}

function gate(): { until: Promise<unknown>; open(): void } {
  const controller = new AbortController();
  return { until: once(controller.signal, "abort"), open: () => controller.abort() };
}

const containersOf = (slot: Slot): Promise<string[]> =>
  containers(`slotpool.lease=${slot.grant.leaseId}`);

describe("on a connection that breaks", () => {
  let proxy: FaultProxy;
  let slot: Slot;
  let sandbox: Sandbox;
  beforeAll(async () => {
    const proxied = await proxiedSlot();
    ({ proxy, slot } = proxied);
    proxy.once(/starts/, DROP_REPLY);
    sandbox = await slot.start(SPEC);
    return proxied.release;
  });

  test("a start whose reply is lost gives one sandbox", async () => {
    expect(proxy.count(/starts/)).toBe(2);
    expect(await containersOf(slot)).toHaveLength(1);
  });

  test("an undisturbed command is one request", async () => {
    const before = proxy.count(/commands/);
    expect(await stdoutOf(sandbox, "echo hi")).toBe("hi\n");
    expect(proxy.count(/commands/)).toBe(before + 1);
  });

  test.each([
    ["reply", DROP_REPLY],
    ["request", { requestBytes: 0 }],
  ])("a command whose %s is lost runs once", async (name, fault) => {
    proxy.once(/commands/, fault);
    expect(await stdoutOf(sandbox, `echo ran >> /${name}; cat /${name}`)).toBe("ran\n");
    expect(await stdoutOf(sandbox, `cat /${name}`)).toBe("ran\n");
  });

  test("output resumes where it was cut, however often", async () => {
    for (const replyBytes of [300, 70_000, 150_000]) proxy.once(/commands/, { replyBytes });
    const heard = { stdout: "", stderr: "" };
    const result = await sandbox.exec({ command: "seq 50000; seq 50000 >&2" }, (stream, bytes) => {
      heard[stream] += bytes;
    }).result;
    const all = Array.from({ length: 50_000 }, (_, index) => `${index + 1}\n`).join("");
    const texts = [
      heard.stdout,
      heard.stderr,
      outputText(result.stdout),
      outputText(result.stderr),
    ];
    expect(texts.map((text) => text === all)).toEqual([true, true, true, true]);
  });

  test("hanging up kills neither a command nor its sandbox", async () => {
    let heard = "";
    const command = "echo before; until [ -e /go ]; do sleep 0.05; done; echo after";
    const { result } = sandbox.exec({ command }, (_stream, bytes) => {
      heard += bytes;
    });
    await expect.poll(() => heard).toBe("before\n");
    proxy.cutAll();
    await stdoutOf(sandbox, "touch /go");
    expect([(await result).exitCode, heard]).toEqual([0, "before\nafter\n"]);
  });

  test("a kill that overtakes its command keeps it from running", async () => {
    const held = gate();
    proxy.once(/^PUT .*commands/, held);
    const command = sandbox.exec({ command: "touch /overtaken" });
    await command.kill();
    held.open();
    expect((await command.result).outcome).toBe("killed");
    expect(await stdoutOf(sandbox, "test -e /overtaken || echo absent")).toBe("absent\n");
  });

  test("a terminal opens once and a write is typed once", async () => {
    proxy.once(/terminals/, DROP_REPLY);
    proxy.once(/writes/, DROP_REPLY);
    const command = "echo opened >> /typed; exec cat >> /typed";
    const terminal = await sandbox.openTerminal({ command });
    await terminal.write(Buffer.from("one\n"));
    await terminal.write(Buffer.from("two\n"));
    await expect.poll(() => stdoutOf(sandbox, "cat /typed")).toBe("opened\none\ntwo\n");
    await terminal.close();
  });

  test("a write of several megabytes is carried, and a request over the limit is refused", async () => {
    const command = "stty raw -echo; echo ready; head -c 3000000 | wc -c";
    const terminal = await sandbox.openTerminal({ command });
    const screen = async (): Promise<string> => (await terminal.read(0, 0)).bytes.toString();
    await expect.poll(screen).toContain("ready");
    await terminal.write(Buffer.alloc(3_000_000, "x"));
    await expect.poll(screen).toContain("3000000");
    const huge = sandbox.exec({ command: "#".repeat(40_000_000) });
    await expect(huge.result).rejects.toMatchObject({ code: "too_large" });
  });

  test.each([
    ["is cut midway", { requestBytes: 1_000_000 }],
    ["loses its reply", DROP_REPLY],
  ])("an upload that %s arrives whole", async (_name, fault) => {
    proxy.once(/uploads/, fault);
    const content = randomBytes(2_000_000).toString("hex");
    let opened = 0;
    await sandbox.upload("/up", async () => {
      opened++;
      return tarOf({ name: "file", content });
    });
    expect(opened).toBe(2);
    const ends = await stdoutOf(sandbox, "wc -c < /up/file; tail -c 20 /up/file");
    expect(ends).toBe(`4000000\n${content.slice(-20)}`);
  });

  test("a download is repeated if it had not begun, and fails if it had", async () => {
    await stdoutOf(sandbox, "head -c 4000000 /dev/zero > /down");
    proxy.once(/files/, DROP_REPLY);
    proxy.once(/files/, { replyBytes: 1_000_000 });
    const archive = await sandbox.download("/down");
    await expect(finished(archive.resume())).rejects.toMatchObject({ code: "node_lost" });
    await finished((await sandbox.download("/down")).resume());
  });
});

describe("a download that is not read", () => {
  async function stalled(signal?: AbortSignal): Promise<{ sandbox: Sandbox; archive: Readable }> {
    const sandbox = await (await slotForTest()).slot.start(SPEC);
    await stdoutOf(sandbox, "truncate -s 1G /huge");
    return { sandbox, archive: await sandbox.download("/huge", signal) };
  }

  test("holds the sender back, and fails with the reason of an abort", async () => {
    const controller = new AbortController();
    const { sandbox, archive } = await stalled(controller.signal);
    expect(await stdoutOf(sandbox, "echo alive")).toBe("alive\n");
    expect(archive.readableLength).toBeLessThan(4_000_000);
    controller.abort(new Error("Enough."));
    await expect(finished(archive.resume())).rejects.toBe(controller.signal.reason);
  });

  test("fails when its sandbox ends, and not as a lost node", async () => {
    const { sandbox, archive } = await stalled();
    await sandbox.stop();
    await expect(finished(archive.resume())).rejects.toMatchObject(ENDED);
  });
});

describe("a cancelled start leaves no sandbox", () => {
  async function cancelOnceSent({ slot, proxy }: Proxied, sent: () => unknown): Promise<void> {
    const controller = new AbortController();
    const start = slot.start(SPEC, controller.signal).catch((error) => error);
    await expect.poll(sent).toBeTruthy();
    controller.abort(new SlotpoolError("cancelled", "Enough."));
    expect(await start).toBe(controller.signal.reason);
    expect(proxy.count(/^PUT .*starts/)).toBeGreaterThan(0);
  }

  test("when the cancellation overtakes it", async () => {
    const proxied = await slotForTest();
    const held = gate();
    proxied.proxy.once(/^PUT .*starts/, held);
    await cancelOnceSent(proxied, () => proxied.proxy.count(/starts/));
    held.open();
    await proxied.slot.start(SPEC);
    expect(await containersOf(proxied.slot)).toHaveLength(1);
  });

  test("when the sandbox was up already", async () => {
    const proxied = await slotForTest();
    proxied.proxy.once(/^PUT .*starts/, DROP_REPLY);
    proxied.proxy.once(/^PUT .*starts/, gate());
    await cancelOnceSent(
      proxied,
      async () => proxied.proxy.count(/starts/) >= 2 && (await containersOf(proxied.slot)).length,
    );
    await expect.poll(() => containersOf(proxied.slot)).toEqual([]);
  });
});

describe("a sandbox ends", () => {
  test("with node_lost when the node stays away, and its slot works once it is back", async () => {
    const { slot, proxy } = await slotForTest(1000);
    const sandbox = await slot.start(SPEC);
    const command = sandbox.exec({ command: "sleep 600" });
    proxy.mode = "down";
    proxy.cutAll();
    expect(await sandbox.ended).toEqual({
      cause: "node_lost",
      message: expect.stringContaining(proxy.url),
    });
    await expect(command.result).rejects.toMatchObject(ENDED);
    await expect(slot.start(SPEC)).rejects.toMatchObject({ code: "node_lost" });

    proxy.mode = "up";
    expect(await stdoutOf(await slot.start(SPEC), "echo hi")).toBe("hi\n");
    expect(await containersOf(slot)).toHaveLength(1);
  });

  test("with node_lost when the node falls silent, but not while a command is quiet", async () => {
    const [silent, quiet] = await Promise.all([slotForTest(0), slotForTest(0)]);
    const command = "until [ -e /go ]; do sleep 0.2; done; echo late";
    const well = await quiet.slot.start(SPEC);
    const waiting = well.exec({ command });
    const lost = await silent.slot.start(SPEC);
    silent.proxy.mode = "silent";
    await expect(lost.exec({ command }).result).rejects.toMatchObject(ENDED);
    expect((await lost.ended).cause).toBe("node_lost");
    await stdoutOf(well, "touch /go");
    expect(outputText((await waiting.result).stdout)).toBe("late\n");
    silent.proxy.mode = "down";
  });

  test("with the node's own cause, though it came while the node was away", async () => {
    const { slot, proxy } = await slotForTest(150_000);
    const sandbox = await slot.start(SPEC);
    proxy.mode = "down";
    proxy.cutAll();
    await docker("kill", ...(await containersOf(slot)));
    proxy.mode = "up";
    expect((await sandbox.ended).cause).toBe("sandbox_killed");
  });

  test("with lease_ended when its lease does", async () => {
    const { slot, leaseEnd } = await slotForTest();
    const sandbox = await slot.start(SPEC);
    const command = sandbox.exec({ command: "sleep 600" });
    leaseEnd.abort(new SlotpoolError("lease_ended", "The lease expired."));
    expect(await sandbox.ended).toEqual({ cause: "lease_ended", message: "The lease expired." });
    await expect(command.result).rejects.toMatchObject(ENDED);
    await expect(slot.start(SPEC)).rejects.toBe(leaseEnd.signal.reason);
  });
});
