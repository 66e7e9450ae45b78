import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { NodeOptions } from "@slotpool/node";
import type { Sandbox } from "@slotpool/protocol";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { buildOf, openTestNode, run, type TestNode, tarOf } from "../support/node.ts";
import { type OwnEngine, startOwnEngine, TINY_IMAGE } from "./own-engine.ts";

const SPEC = { image: TINY_IMAGE };

let engine: OwnEngine;
beforeAll(async () => {
  engine = await startOwnEngine();
  return engine.stop;
});

interface Watched extends TestNode {
  problem(): string | null;
}

async function openNode(options: Partial<NodeOptions> = {}): Promise<Watched> {
  const opened = await openTestNode({ dockerHost: engine.host, ...options });
  onTestFinished(async () => {
    await opened.close();
    expect(await engine.docker("ps", "--all", "--quiet")).toBe("");
  });
  return { ...opened, problem: () => opened.node.state().problem };
}

/** Returns what frees the disk. */
function fill(disk: string): () => void {
  const file = join(disk, "ballast");
  expect(() => writeFileSync(file, Buffer.alloc(130 * 2 ** 20))).toThrow("ENOSPC");
  const free = (): void => rmSync(file, { force: true });
  onTestFinished(free);
  return free;
}

async function expectWell({ problem, start }: Watched): Promise<void> {
  await expect.poll(problem).toBeNull();
  expect((await run(await start(SPEC), "echo well")).stdout).toBe("well\n");
}

const causeOf = async (sandbox: Sandbox): Promise<string> => (await sandbox.ended).cause;

test.each(["SIGTERM", "SIGKILL"] as const)(
  "an engine that restarts after %s ends its sandboxes as its own failure",
  async (signal) => {
    const node = await openNode();
    const sandbox = await node.start({ ...SPEC, command: ["sleep", "600"] });
    const { result } = sandbox.exec({ command: "sleep 600" });
    await engine.restart(signal);
    expect(await causeOf(sandbox)).toBe("engine_failed");
    await expect(result).rejects.toMatchObject({
      code: expect.stringMatching(/engine_failed|sandbox_ended|command_cut/),
    });
    await expect.poll(() => engine.docker("ps", "--all", "--quiet")).toBe("");
    await expectWell(node);
  },
);

test("a frozen engine is a problem, and does not make a command time out", async () => {
  const node = await openNode();
  const sandbox = await node.start(SPEC);
  let isFrozen = false;
  const { result } = sandbox.exec({ command: "echo begun; sleep 1", timeoutMs: 4000 }, () => {
    engine.signal("SIGSTOP");
    isFrozen = true;
  });
  await expect.poll(() => isFrozen && node.problem()).toEqual(expect.stringContaining("no answer"));
  engine.signal("SIGCONT");
  expect(
    await result.then(
      ({ outcome }) => outcome,
      ({ code }) => code,
    ),
  ).toMatch(/^(exited|command_cut)$/);
  await expectWell(node);
});

test("failing starts take a node out if the engine is at fault, and not if the image is", async () => {
  const node = await openNode();
  const failed = { code: "sandbox_start_failed" };
  for (let round = 0; round < 2; round++) {
    await expect(node.start({ image: "absent:1" })).rejects.toMatchObject(failed);
  }
  await expect(node.start({ ...SPEC, command: ["/absent"] })).rejects.toMatchObject(failed);
  const probes = [
    "events",
    "--since=1",
    "--until=0s",
    "--filter=event=destroy",
    `--filter=container=slotpool-probe-${node.node.id}`,
  ];
  await expect.poll(() => engine.docker(...probes)).not.toBe("");
  expect(node.problem()).toBeNull();

  await engine.inNetwork("ip", "link", "delete", "docker0");
  await expect(node.start(SPEC)).rejects.toMatchObject(failed);
  await expect.poll(node.problem).toEqual(expect.stringContaining("Containers do not start"));
  await engine.inNetwork("ip", "link", "add", "docker0", "type", "bridge");
  await expectWell(node);
});

test("a full disk of the engine is a problem, and what it ruins is ours", async () => {
  const node = await openNode();
  const [sandbox, idle] = await Promise.all([node.start(SPEC), node.start(SPEC)]);
  const [slot] = (await node.pool.acquire({})).slots;
  const free = fill(engine.disk);
  const archive = async () => tarOf([{ name: "file", content: "x".repeat(1_000_000) }]);
  const operations = await Promise.allSettled([
    run(sandbox, "echo 1 > /reward"),
    sandbox.upload("/tests", archive),
    node.start(SPEC),
  ]);
  expect(operations).toMatchObject(
    ["sandbox_ended", "sandbox_ended", "engine_failed"].map((code) => ({ reason: { code } })),
  );
  expect([await causeOf(sandbox), await causeOf(idle)]).toEqual(["engine_failed", "engine_failed"]);
  expect(node.problem()).toContain("is full");
  const build = await buildOf(`FROM ${TINY_IMAGE}\nRUN cat /dev/zero > /file`);
  await expect(slot.prepareImage(build, { timeoutMs: 120_000 })).rejects.toMatchObject({
    code: "engine_failed",
  });
  free();
  await expectWell(node);
});

test("a sandbox earns no retry by filling the disk itself, or by writing to a full device", async () => {
  const node = await openNode();
  const sandbox = await node.start(SPEC);
  expect(await run(sandbox, "echo 1 > /dev/full")).toMatchObject({ outcome: "exited" });
  await expect(run(sandbox, "cat /dev/zero > /file")).rejects.toMatchObject({
    code: "sandbox_ended",
  });
  expect(await sandbox.ended).toEqual({
    cause: "exited",
    message: expect.stringContaining("filled"),
  });
  await expectWell(node);
});

test("a full disk of the journal is a problem, which kills no sandbox even across a restart", async () => {
  const options = { dataDir: engine.spareDisk };
  const first = await openTestNode({ dockerHost: engine.host, ...options });
  const { id } = await first.start(SPEC);
  const free = fill(engine.spareDisk);
  expect(first.node.state().problem).toContain("journal");
  await expect(first.start(SPEC)).rejects.toMatchObject({ code: "store_failed" });
  await first.node.leave();

  const node = await openNode(options);
  const [{ sandbox }] = node.node.adopted;
  expect([sandbox.id, (await run(sandbox, "echo alive")).stdout]).toEqual([id, "alive\n"]);
  await expect(sandbox.openTerminal({ command: "cat" })).rejects.toMatchObject({
    code: "store_failed",
  });
  expect(node.problem()).toContain("journal");
  free();
  await expectWell(node);
});
