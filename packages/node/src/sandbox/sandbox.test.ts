import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { Readable } from "node:stream";
import { type Sandbox, SlotpoolError, type Terminal } from "@slotpool/protocol";
import { extract, pack } from "tar-stream";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../../../../test/support/docker.ts";
import {
  buildOf,
  containerOf,
  countOf,
  entriesOf,
  openTestNode,
  run,
  type TestNode,
  tarOf,
} from "../../../../test/support/node.ts";

let host: TestNode;
let sandbox: Sandbox;

beforeAll(async () => {
  host = await openTestNode();
  sandbox = await host.start();
});
afterAll(() => host.close());

const oneFile = async (): Promise<Readable> => tarOf([{ name: "file", content: "text" }]);

describe("a start", () => {
  test("sets the default limits, and makes the log folders", async () => {
    const [{ HostConfig, Config }] = JSON.parse(
      await docker("inspect", await containerOf(sandbox)),
    );
    expect(HostConfig).toMatchObject({
      NanoCpus: 1e9,
      Memory: 2 ** 31,
      MemorySwap: 2 ** 31,
      PidsLimit: 4096,
      CapDrop: [expect.stringContaining("NET_RAW")],
      LogConfig: { Type: "none" },
    });
    expect(Config.Labels).toMatchObject({ "slotpool.lease": expect.stringMatching(/^lease-/) });
    const { stdout } = await run(sandbox, "stat -c '%a %n' /logs /logs/*");
    expect(stdout).toBe("755 /logs\n777 /logs/agent\n777 /logs/artifacts\n777 /logs/verifier\n");
  });

  test("opens a log folder that the image has", async () => {
    const label = `logs=${host.node.id}`;
    const build = await buildOf(`FROM ${BASE_IMAGE}\nLABEL ${label}\nWORKDIR /logs/agent`);
    const { id } = await host.node.images.prepare(build, { timeoutMs: 60_000 });
    const own = await host.start({ image: id });
    expect((await run(own, "stat -c %a /logs/*")).stdout).toBe("777\n777\n777\n");
    await own.stop();
    await expect.poll(() => containerOf(own)).toBe("");
    await docker("rmi", id);
  });

  test("with no network still resolves localhost", async () => {
    const offline = await host.start({ network: "no-network" });
    expect((await run(offline, "getent hosts localhost")).stdout).toContain("localhost");
  });

  test.each([{ image: "slotpool-no-such-image:1" }, { workdir: "/etc/passwd" }])(
    "of %j fails with a cause",
    async (spec) => {
      await expect(host.start(spec)).rejects.toMatchObject({ code: "sandbox_start_failed" });
    },
  );
});

describe("a stop", () => {
  test.each([
    ["asks the main process to exit", "true", "0"],
    ["kills a sandbox that does not answer", "sleep 600 & kill -STOP -1", "137"],
  ])("%s", async (_, command, exitCode) => {
    const done = await host.start();
    const id = await containerOf(done);
    await docker("exec", id, "sh", "-c", command);
    const filters = [`--filter=container=${id}`, "--filter=event=die"];
    const format = "--format={{.Actor.Attributes.exitCode}}";
    const events = spawn("docker", ["events", "--since=2m", format, ...filters]);
    onTestFinished(() => void events.kill());
    const heard = once(events.stdout, "data");
    await done.stop();
    expect(String(await heard).trim()).toBe(exitCode);
    await expect.poll(() => containerOf(done)).toBe("");
  });
});

describe("files", () => {
  test("keep their modes and links both ways, in a folder that is made for them", async () => {
    const long = `sub/${"n".repeat(120)}é`;
    await sandbox.upload("/new/deep", async () =>
      tarOf([
        { name: "sub/", type: "directory", mode: 0o700 },
        { name: long, content: "long" },
        { name: "run.sh", mode: 0o755, content: "echo ran" },
        { name: "soft", type: "symlink", linkname: "run.sh" },
        { name: "twin", type: "link", mode: 0o755, linkname: "run.sh" },
      ]),
    );
    expect((await run(sandbox, "/new/deep/soft; ln -s deep /new/via")).stdout).toBe("ran\n");
    for (const path of ["/new/deep", "/new/deep/", "/new/via"]) {
      expect(await entriesOf(await sandbox.download(path))).toMatchObject([
        { name: "run.sh", mode: 0o755, content: "echo ran" },
        { name: "soft", type: "symlink", linkname: "run.sh" },
        { name: "sub/", type: "directory", mode: 0o700 },
        { name: long, content: "long" },
        { name: "twin", type: "link", linkname: "run.sh" },
      ]);
    }
    expect(await entriesOf(await sandbox.download("/new/deep/run.sh"))).toMatchObject([
      { name: "run.sh", content: "echo ran" },
    ]);
    expect(await entriesOf(await sandbox.download("/logs/agent"))).toEqual([]);
  });

  test("an upload leaves the folders that exist as they are", async () => {
    await sandbox.upload("/tmp", oneFile);
    await sandbox.upload("/lib/made/here", oneFile);
    const { stdout } = await run(
      sandbox,
      "stat -c %a /tmp; readlink /lib; cat /lib/made/here/file",
    );
    expect(stdout).toBe("1777\nusr/lib\ntext");
  });

  test("a large one goes up and comes down in flat memory", async () => {
    const block = Buffer.alloc(1024 * 1024, "abc");
    const blocks = Array<Buffer>(300).fill(block);
    const before = process.memoryUsage().arrayBuffers;
    await sandbox.upload("/large", async () => {
      const archive = pack();
      const size = blocks.length * block.length;
      Readable.from(blocks).pipe(archive.entry({ name: "blob", size }, () => archive.finalize()));
      return Readable.from(archive, { objectMode: false });
    });
    const [sent, received] = [createHash("md5"), createHash("md5")];
    for (const each of blocks) sent.update(each);
    let peak = 0;
    for await (const entry of (await sandbox.download("/large")).pipe(extract())) {
      for await (const chunk of entry) {
        received.update(chunk as Buffer);
        peak = Math.max(peak, process.memoryUsage().arrayBuffers);
      }
    }
    expect(received.digest("hex")).toBe(sent.digest("hex"));
    expect(peak - before).toBeLessThan(200e6);
  });

  test("a download that its sandbox does not outlive fails with that cause", async () => {
    const doomed = await host.start();
    await run(doomed, "mkdir /out; truncate -s 200M /out/big");
    (await doomed.download("/out")).destroy();
    const archive = await doomed.download("/out");
    await doomed.stop();
    await expect(entriesOf(archive)).rejects.toMatchObject({ code: "sandbox_ended" });
  });

  test("a missing path is not found, and a relative one is refused", async () => {
    await expect(sandbox.download("/nothing")).rejects.toMatchObject({ code: "not_found" });
    await expect(sandbox.download("tmp")).rejects.toMatchObject({ code: "invalid_request" });
  });

  test.each(["touch /a", "ln -s /b /b", "ln -s /gone /c"])(
    "after `%s`, an upload there is the sandbox's failure",
    async (command) => {
      await run(sandbox, command);
      await expect(sandbox.upload(command.slice(-2), oneFile)).rejects.toMatchObject({
        code: "sandbox_unusable",
      });
    },
  );

  test("a source that fails is not put down to the sandbox", async () => {
    const failure = new SlotpoolError("store_failed", "The disk went away.");
    async function* broken(): AsyncGenerator<Buffer> {
      yield Buffer.alloc(100);
      throw failure;
    }
    await expect(sandbox.upload("/tmp", async () => Readable.from(broken()))).rejects.toBe(failure);
  });
});

describe("a terminal", () => {
  async function screenOf(terminal: Terminal): Promise<string> {
    return (await terminal.read(0, 1000)).bytes.toString();
  }

  test("is sized before its program starts, and reports the exit", async () => {
    const command = 'stty size; echo "$TERM $PWD"; exit 7';
    const terminal = await sandbox.openTerminal({ command, cwd: "/tmp", columns: 101, rows: 33 });
    await expect.poll(async () => (await terminal.read(0, 0)).exit).toEqual({ code: 7 });
    expect(await screenOf(terminal)).toBe("33 101\r\nxterm-256color /tmp\r\n");
    await expect(terminal.write(Buffer.from("x"))).rejects.toMatchObject({ code: "conflict" });
  });

  test("passes every key, Docker's detach keys among them, and a new size", async () => {
    const command = "stty raw -echo; echo ready; head -c 3 | od -An -tx1; stty size";
    const terminal = await sandbox.openTerminal({ command });
    await expect.poll(() => screenOf(terminal)).toContain("ready");
    await terminal.resize(50, 20);
    await terminal.write(Buffer.from([0x10, 0x11, 0x10]));
    await expect.poll(() => screenOf(terminal)).toContain("10 11 10\n20 50");
  });

  test("keeps only the end of a long output", async () => {
    const terminal = await sandbox.openTerminal({ command: "printf %1500000s end; sleep 600" });
    await expect.poll(async () => (await terminal.read(0, 0)).offset).toBe(1_500_000);
    const { bytes, droppedBytes } = await terminal.read(0, 0);
    expect([bytes.length, droppedBytes]).toEqual([2 ** 20, 1_500_000 - 2 ** 20]);
    expect((await terminal.read(1_499_997, 0)).bytes.toString()).toBe("end");
    await terminal.close();
  });

  test("kills every job of its shell when it is closed", async () => {
    const terminal = await sandbox.openTerminal({ command: "bash -i" });
    await terminal.write(Buffer.from("nohup sleep 606 >/dev/null &\nsleep 606\n"));
    await expect.poll(() => countOf(sandbox, "sleep 606")).toBe(2);
    await Promise.all([terminal.close(), terminal.close()]);
    expect(await countOf(sandbox, "sleep 606")).toBe(0);
  });

  test("for an unknown user says so", async () => {
    await expect(sandbox.openTerminal({ command: "true", user: "ghost" })).rejects.toMatchObject({
      code: "sandbox_unusable",
      message: expect.stringContaining("ghost"),
    });
  });
});

describe("the end of a sandbox", () => {
  const ended = { code: "sandbox_ended" };

  test.each([["kill"], ["stop"], ["rm", "--force"]])(
    "by `docker %s` is seen from outside, and ends its command",
    async (...verb) => {
      const doomed = await host.start();
      const { result } = doomed.exec({ command: "sleep 600" });
      // The node removes the container as soon as it hears of it, which the client may mind.
      await docker(...verb, await containerOf(doomed)).catch(() => {});
      await expect(result).rejects.toMatchObject(ended);
      expect((await doomed.ended).cause).toBe("sandbox_killed");
    },
  );

  test("by its main process's death comes from inside, even by SIGKILL", async () => {
    const doomed = await host.start({ command: ["sleep", "600"] });
    await expect(run(doomed, "kill -9 -1; sleep 600")).rejects.toMatchObject(ended);
    expect((await doomed.ended).cause).toBe("exited");
  });

  test("by the memory limit says so, unless only a command died of it", async () => {
    const hog = "python3 -c 'b = b\"x\" * 500_000_000'";
    const main = `until [ -e /go ]; do sleep 0.1; done; exec ${hog}`;
    const doomed = await host.start(
      { command: ["sh", "-c", main] },
      { resources: { memoryMiB: 64 } },
    );
    expect(await run(doomed, hog)).toMatchObject({ outcome: "exited", exitCode: 137 });
    doomed.exec({ command: "touch /go" });
    expect((await doomed.ended).cause).toBe("out_of_memory");
  });

  test("by its holder refuses every operation, and leaves it findable", async () => {
    const doomed = await host.start();
    const terminal = await doomed.openTerminal({ command: "sleep 600" });
    const reading = terminal.read(0, 600_000);
    await Promise.all([doomed.stop(), doomed.stop()]);
    await expect(reading).rejects.toMatchObject(ended);
    await expect(run(doomed, "true")).rejects.toMatchObject(ended);
    await expect(doomed.upload("/tmp", oneFile)).rejects.toMatchObject(ended);
    await expect(doomed.download("/tmp")).rejects.toMatchObject(ended);
    await terminal.close();
    await expect.poll(() => containerOf(doomed)).toBe("");
    expect((await host.node.sandbox(doomed.id)?.ended)?.cause).toBe("stopped");
  });
});
