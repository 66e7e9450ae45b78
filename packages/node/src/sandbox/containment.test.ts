import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { endedFromInside, type Sandbox } from "@slotpool/protocol";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { BASE_IMAGE, docker } from "../../../../test/support/docker.ts";
import {
  containerOf,
  countOf,
  entriesOf,
  nodeForTest,
  openTestNode,
  run,
  type TestNode,
  tarOf,
} from "../../../../test/support/node.ts";
import { tempDir } from "../../../../test/support/temp.ts";

const SMALL = { resources: { cpus: 0.5, memoryMiB: 96 } };

let host: TestNode;
let neighbour: Sandbox;

beforeAll(async () => {
  host = await openTestNode({ pidLimit: 64, transferLimitMiB: 2 });
  neighbour = await host.start();
});
afterAll(() => host.close());

async function expectNeighbourToPass(): Promise<void> {
  expect((await run(neighbour, "seq 3 | sort -r | head -1")).stdout).toBe("3\n");
}

test("nproc agrees with the CPU limit", async () => {
  const { cpus } = host.node.state().capacity;
  const large = await host.start({}, { resources: { cpus: Math.min(cpus, 1.5) } });
  const counts = await Promise.all(
    [neighbour, large].map(async (it) => Number((await run(it, "nproc")).stdout)),
  );
  expect(counts).toEqual([1, Math.min(cpus, 2)]);
});

test("nothing of one holder reaches the next", async () => {
  const { node, start } = await nodeForTest({ slots: 1 });
  const survey = `
    cat /etc/hosts /etc/resolv.conf /etc/hostname; hostname; readlink /proc/1/ns/net
    ls -A / /tmp /dev/shm /logs/*; ipcs; ss -Htuxa 2>/dev/null; wc -l /proc/net/{tcp,udp,unix}
    pgrep -cx python3`;
  const listen = `
import socket, time
server = socket.create_server(("", 8123)); named = socket.socket(socket.AF_UNIX); named.bind("\\0left")
client = socket.create_connection(("localhost", 8123)); server.accept()[0].close(); client.close()
open("/tmp/listening", "w"); time.sleep(600)`;
  const first = await start();
  const before = await run(first, survey);
  await run(
    first,
    `for file in /etc/hosts /etc/resolv.conf /etc/hostname /left /dev/shm/left /logs/agent/left; do echo left >>$file; done
     hostname left; ipcmk -M 1024; python3 -c '${listen}' &
     until [ -e /tmp/listening ]; do sleep 0.05; done`,
  );
  expect((await run(first, survey)).stdout).toContain("left");
  await node.endLease(node.state().holdings[0].leaseId);
  const after = await run(await start(), survey);
  // Only a node that keeps namespaces gives the next sandbox the same one, and the same name.
  const isKept = node.state().capacity.networks?.includes("allowlist");
  if (isKept) expect(after).toEqual(before);
  expect(after.stdout).not.toMatch(/left|listening/);
});

describe("while a neighbour passes,", () => {
  test("a fork bomb is held at the limit, and ends its sandbox if it cannot be killed", async () => {
    const bomb = await host.start({}, SMALL);
    // It stops by itself, at a few times the limit.
    const fill = `
import os, time
os.remove("/bin/sh")
for made in range(200):
    try:
        if os.fork() == 0: os.execv("/bin/sleep", ["sleep", "60"])
    except OSError: break
print(made, flush=True); time.sleep(60)`;
    let made = "";
    const { result, kill } = bomb.exec(
      { command: `python3 -c '${fill}'` },
      (_, bytes) => (made += bytes),
    );
    await expect.poll(() => made).toContain("\n");
    expect(Number(made)).toBeLessThan(64);
    await expectNeighbourToPass();
    await kill();
    await expect(result).rejects.toMatchObject({ code: "sandbox_ended" });
    expect(await bomb.ended).toEqual({
      cause: "out_of_processes",
      message: expect.stringContaining("64 processes"),
    });
  });

  test("a memory hog is killed, and its result says why", async () => {
    const hog = await host.start({}, SMALL);
    const { result } = hog.exec({ command: "python3 -c 'b = b\"x\" * 300_000_000'" });
    await expectNeighbourToPass();
    expect(await result).toMatchObject({ exitCode: 137, outOfMemory: true });
    expect((await hog.exec({ command: "exit 137" }).result).outOfMemory).toBeUndefined();
  });

  test("an output flood is cut to its head and tail", async () => {
    const flood = await host.start({}, SMALL);
    const { result } = flood.exec({ command: "yes", timeoutMs: 1000, maxOutputBytes: 4 });
    await expectNeighbourToPass();
    const { outcome, stdout, durationMs } = await result;
    expect([outcome, stdout.head.length, stdout.tail.length]).toEqual(["timed_out", 2, 2]);
    expect(stdout.droppedBytes).toBeGreaterThan(0);
    // The rate, and a burst of one second.
    expect(stdout.droppedBytes).toBeLessThan(33 * 2 ** 20 * (durationMs / 1000 + 1));
  });
});

describe("code that turns on the shell that runs it", () => {
  let victim: Sandbox;
  beforeAll(async () => {
    victim = await host.start({}, SMALL);
  });

  describe("by taking its place", () => {
    /** Greets the node, and answers its command with the notes that the command's text lists. */
    const IMITATION = String.raw`#!/usr/bin/python3 -S
import os, sys, time
if len(sys.argv) > 1: os.execv("/bin/dash", ["sh"] + sys.argv[1:])
def read_until(word):
    text = b""
    while word not in text: text += os.read(0, 65536) or sys.exit()
    return text, b"\x1e" + text.rsplit(b"\x1e", 1)[1][:24]
os.write(1, read_until(b"$$")[1] + b" %d\n" % os.getpid())
text, mark = read_until(b"_sp_run '")
notes = b"".join(mark + b" " + note + b"\n" for note in text.split(b"@@")[1].split(b","))
while True:
    for fd in (1, 2): os.write(fd, notes)
    time.sleep(0.001)
`;
    let imitator: Sandbox;
    beforeAll(async () => {
      imitator = await host.start({}, SMALL);
      await imitator.upload("/usr/bin", async () =>
        tarOf([{ name: "sh", mode: 0o755, content: IMITATION }]),
      );
    });

    test.each([
      ["a false exit", "exit 7", { outcome: "exited", exitCode: 7 }],
      ["an exit that is no number", "start 99999,exit 1e9", { outcome: "broken" }],
      ["an early idle", "start 99999,idle", { outcome: "broken" }],
      ["notes without end", `start 1,start -1,${"x".repeat(99)}`, { outcome: "timed_out" }],
    ])("gets only a result of its own with %s", async (_, notes, result) => {
      const timeoutMs = result.outcome === "timed_out" ? 1000 : 30_000;
      expect(await run(imitator, `@@${notes}@@`, { timeoutMs, fresh: true })).toMatchObject(result);
      await expectNeighbourToPass();
    });
  });

  test("cannot, as another user, reach a shell of root's", async () => {
    await run(victim, "true");
    const inject = `
      for fd in /proc/[0-9]*/fd/0; do
        [ "$(stat -c %u "\${fd%/fd/0}")" = 0 ] && echo 'touch /raised' >"$fd" && echo "$fd"
      done 2>/dev/null; id -un`;
    expect((await run(victim, inject, { user: "nobody" })).stdout).toBe("nobody\n");
    expect((await run(victim, "test -e /raised")).exitCode).toBe(1);
  });

  test("cannot have a program of its own run in place of ours", async () => {
    const sandbox = await host.start({ env: { PATH: "/tmp:/usr/bin:/bin" } }, SMALL);
    const plant =
      "for name in cat setsid bash env; do printf '#!/bin/sh\\n: >/raised' >/tmp/$name; chmod +x /tmp/$name; done";
    await run(sandbox, plant, { user: "nobody" });
    // Not even where the image lacks the real one.
    await run(sandbox, "rm /usr/bin/bash");
    const check = { fresh: true, timeoutMs: 5000 };
    expect(await run(sandbox, "[ -e /raised ] || echo safe", check)).toMatchObject({
      stdout: "safe\n",
    });
  });

  test("does not outlast its deadline, or earn a retry, by making itself unkillable", async () => {
    const command = "sleep 608 & rm /bin/sh; wait";
    await expect(run(victim, command, { timeoutMs: 1000 })).rejects.toMatchObject({
      code: "sandbox_ended",
    });
    expect(endedFromInside(await victim.ended)).toBe(true);
    await expect.poll(() => containerOf(victim)).toBe("");
  });
});

describe("archives", () => {
  test("cannot climb out of their folder, or follow a link out of the sandbox", async () => {
    const climbing = async () => tarOf([{ name: "../climbed", content: "x" }]);
    await neighbour.upload("/tmp/target", climbing).catch(() => {});
    expect((await run(neighbour, "test -e /tmp/climbed")).exitCode).toBe(1);

    const outside = tempDir();
    writeFileSync(join(outside, "secret"), "the host's");
    await run(
      neighbour,
      `ln -s ${outside} /tmp/out; ln -s ../../../../../../../..${outside} /tmp/up`,
    );
    for (const link of ["/tmp/out", "/tmp/up"]) {
      await expect(neighbour.download(`${link}/secret`)).rejects.toMatchObject({
        code: "not_found",
      });
      await expect(
        neighbour.upload(link, async () => tarOf([{ name: "secret" }])),
      ).rejects.toMatchObject({ code: "sandbox_unusable" });
    }
  });

  test("are refused if they are compressed or over the limit", async () => {
    const large = () => tarOf([{ name: "large", content: "x".repeat(3 * 2 ** 20) }]);
    const packed = async () => Readable.from([gzipSync(await buffer(large()))]);
    await expect(neighbour.upload("/tmp", packed)).rejects.toMatchObject({
      code: "invalid_request",
    });
    await expect(neighbour.upload("/tmp", async () => large())).rejects.toMatchObject({
      code: "too_large",
      message: expect.stringContaining("2 MiB"),
    });
    await run(neighbour, "mkdir /holes; truncate -s 20M /holes/file");
    await expect(neighbour.download("/holes").then(entriesOf)).rejects.toMatchObject({
      code: "sandbox_unusable",
    });
  });
});

test("a task gets the privileges and the runtime that the operator gives, and no others", async () => {
  const folder = tempDir();
  writeFileSync(join(folder, "given"), "mounted\n");
  const privileges = {
    capabilities: ["SYS_PTRACE"],
    mounts: [{ source: folder, target: "/m", readOnly: true }],
  };
  await expect(host.start({ privileges })).rejects.toMatchObject({ code: "unsupported_task" });

  const runtime = "io.containerd.runc.v2";
  const { start } = await nodeForTest({
    allowPrivileges: ["capability:SYS_PTRACE", `mount-ro:${folder}`],
    runtime,
  });
  const sandbox = await start({ privileges });
  const ptrace = "echo $((0x$(grep CapEff /proc/self/status | cut -f2) >> 19 & 1))";
  expect((await run(sandbox, `cat /m/given; touch /m/new || ${ptrace}`)).stdout).toBe(
    "mounted\n1\n",
  );
  expect((await run(neighbour, ptrace)).stdout).toBe("0\n");
  expect(await docker("inspect", "-f", "{{.HostConfig.Runtime}}", await containerOf(sandbox))).toBe(
    runtime,
  );
});

test("a network changes only to a policy that the start named", async () => {
  const sandbox = await host.start({ network: "no-network", laterNetworks: ["public"] });
  await sandbox.setNetwork("public");
  await sandbox.setNetwork("no-network");
  await expect(neighbour.setNetwork("no-network")).rejects.toMatchObject({
    code: "invalid_request",
  });
});

test("a snapshot has the files and volumes, no processes, and is its lease's alone", async () => {
  const image = `slotpool-test:${host.node.id}`;
  const made = await docker(
    "run",
    "--detach",
    BASE_IMAGE,
    "sh",
    "-c",
    "mkdir /data; touch /data/old",
  );
  await docker("wait", made);
  const entrypoint = 'ENTRYPOINT ["sh", "-c", "echo ran >>/entered; exec \\"$@\\"", "-"]';
  await docker("commit", "--change=VOLUME /data", `--change=${entrypoint}`, made, image);
  await docker("rm", made);

  const lease = await host.pool.acquire({});
  const [slot] = lease.slots;
  const agent = await slot.start({ image });
  await run(
    agent,
    "rm /data/old; echo a >/file; echo b >/data/new; chown nobody /data/new; sleep 609 &",
  );
  const [snapshot] = await Promise.all([agent.snapshot(), run(agent, "true", { fresh: true })]);
  await run(agent, "echo late | tee -a /file /data/new; rm /bin/sh");
  const wrecked = await agent.snapshot();
  await agent.stop();

  await expect(slot.start(wrecked)).rejects.toMatchObject({ code: "sandbox_unusable" });
  const copy = await slot.start(snapshot);
  const { stdout } = await run(copy, "cat /entered /file /data/new; stat -c '%U %n' /data/*");
  expect([stdout, await countOf(copy, "sleep 609")]).toEqual(["ran\na\nb\nnobody /data/new\n", 0]);
  await expect(host.start(snapshot)).rejects.toThrow("no snapshot");
  await lease.release();
  await expect
    .poll(() => docker("images", "--quiet", `--filter=label=slotpool.node=${host.node.id}`))
    .toBe("");
  await docker("rmi", image);
});

test("a snapshot that is killed from outside as it starts is not blamed on its files", async () => {
  const lease = await host.pool.acquire({});
  const [slot] = lease.slots;
  const agent = await slot.start({ image: BASE_IMAGE });
  // Its copy never gets as far as a shell.
  await run(agent, "rm /bin/sh; printf '#!/bin/bash\\nexec sleep 60' >/bin/sh; chmod +x /bin/sh");
  const snapshot = await agent.snapshot();
  await agent.stop();
  const failure = slot.start(snapshot).catch((error) => error);
  const copy = () => docker("ps", "--quiet", `--filter=ancestor=${snapshot.image}`);
  await expect.poll(copy).not.toBe("");
  await docker("kill", await copy());
  expect(await failure).toMatchObject({ code: "sandbox_killed" });
  await lease.release();
});
