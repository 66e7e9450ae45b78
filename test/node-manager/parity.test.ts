import { createHash, randomBytes, randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import { LocalPool, openNode } from "@slotpool/node";
import { type Lease, outputText, type Pool, type Sandbox, type Terminal } from "@slotpool/protocol";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../support/docker.ts";
import { type Cluster, containers, entriesOf, startCluster, stdoutOf, tarOf } from "./cluster.ts";

const sha256 = (bytes: Buffer | string): string => createHash("sha256").update(bytes).digest("hex");
const ENDED = { code: "sandbox_ended" };

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.stop());

async function screenOf(terminal: Terminal): Promise<string> {
  return (await terminal.read(0, 0)).bytes.toString();
}

describe.each(["local", "remote"])("a %s sandbox", (kind) => {
  let pool: Pool;
  let lease: Lease;
  let sandbox: Sandbox;

  beforeAll(async () => {
    const node =
      kind === "local"
        ? await openNode({ blobs: cluster.scheduler.blobs, slots: 4 })
        : await cluster.addNode();
    pool = "state" in node ? new LocalPool(node) : cluster.pool;
    lease = await pool.acquire({});
    sandbox = await lease.slots[0].start({ image: BASE_IMAGE, workdir: "/job" });
    return async () => {
      await pool.close();
      await node.close();
      expect(await containers(`slotpool.node=${lease.slots[0].grant.nodeId}`)).toEqual([]);
    };
  });

  async function another(): Promise<{ lease: Lease; sandbox: Sandbox }> {
    const lease = await pool.acquire({});
    onTestFinished(() => lease.release());
    return { lease, sandbox: await lease.slots[0].start({ image: BASE_IMAGE }) };
  }

  test("has its container's id and folder, and its slot holds no second one", async () => {
    expect(await containers(`slotpool.sandbox=${sandbox.id}`)).toHaveLength(1);
    expect([sandbox.workdir, await stdoutOf(sandbox, "pwd")]).toEqual(["/job", "/job\n"]);
    const second = lease.slots[0].start({ image: BASE_IMAGE });
    await expect(second).rejects.toMatchObject({ code: "conflict" });
  });

  test("runs a command with its settings, and returns every byte unchanged", async () => {
    const command = String.raw`printf '\0\377\303'; echo "$PWD $WORD $(id -un)" >&2; exit 3`;
    const request = { command, cwd: "/tmp", env: { WORD: "é\n✓" }, user: "nobody" };
    const result = await sandbox.exec(request).result;
    expect(result).toMatchObject({ outcome: "exited", exitCode: 3 });
    expect([...result.stdout.head, ...result.stdout.tail]).toEqual([0, 255, 195]);
    expect(outputText(result.stderr)).toBe("/tmp é\n✓ nobody\n");
  });

  test("keeps the head and tail of long output, and streams the same bytes", async () => {
    const heard: Buffer[] = [];
    const request = { command: "seq 400000", maxOutputBytes: 1_000_000 };
    const { stdout } = await sandbox.exec(request, (_stream, bytes) => heard.push(bytes)).result;
    const all = Array.from({ length: 400_000 }, (_, index) => `${index + 1}\n`).join("");
    expect(stdout.droppedBytes).toBe(all.length - 1_000_000);
    expect(sha256(stdout.head)).toBe(sha256(all.slice(0, 500_000)));
    expect(sha256(stdout.tail)).toBe(sha256(all.slice(-500_000)));
    expect(Buffer.concat(heard).equals(Buffer.concat([stdout.head, stdout.tail]))).toBe(true);
  });

  test("runs a command of several megabytes", async () => {
    const text = randomBytes(2_000_000).toString("hex");
    const sum = await stdoutOf(sandbox, `sha256sum <<END\n${text}\nEND`);
    expect(sum).toContain(sha256(`${text}\n`));
  });

  test("streams output while the command runs, and kills it on request", async () => {
    let heard = "";
    const command = sandbox.exec({ command: "echo before; sleep 600" }, (_stream, bytes) => {
      heard += bytes;
    });
    await expect.poll(() => heard).toBe("before\n");
    await command.kill();
    await command.kill();
    expect(await command.result).toMatchObject({ outcome: "killed", exitCode: null });
    expect(await stdoutOf(sandbox, "pgrep -cf '^sleep 600'")).toBe("0\n");
  });

  test("times a command out, and refuses a timeout of -1", async () => {
    const slow = sandbox.exec({ command: "sleep 600", timeoutMs: 100 });
    expect(await slow.result).toMatchObject({ outcome: "timed_out", exitCode: null });
    const invalid = sandbox.exec({ command: "yes", timeoutMs: -1 });
    await expect(invalid.result).rejects.toMatchObject({ code: "invalid_request" });
  });

  test("drives a terminal, with its writes in order", async () => {
    const command = "read line; stty size; echo got $line; exit 7";
    const terminal = await sandbox.openTerminal({ command });
    await terminal.resize(100, 30);
    await Promise.all([..."0123456789\n"].map((key) => terminal.write(Buffer.from(key))));
    await expect.poll(async () => (await terminal.read(0, 0)).exit).toEqual({ code: 7 });
    expect(await screenOf(terminal)).toContain("30 100\r\ngot 0123456789");
    await expect(terminal.write(Buffer.from("x"))).rejects.toMatchObject({ code: "conflict" });
    await terminal.close();
    await terminal.close();
  });

  test("ends a terminal's read when its signal aborts", async () => {
    const terminal = await sandbox.openTerminal({ command: "sleep 601" });
    const controller = new AbortController();
    const read = terminal.read(0, 600_000, controller.signal);
    controller.abort(new Error("Enough."));
    await expect(read).rejects.toBe(controller.signal.reason);
    await terminal.close();
    await expect.poll(() => stdoutOf(sandbox, "pgrep -cf '^sleep 601'")).toBe("0\n");
  });

  test("moves files both ways, with modes and links", async () => {
    const content = randomBytes(3_000_000);
    const link = { name: "link", type: "symlink", linkname: "tool" } as const;
    const folder = "/new/a b&c?é";
    await sandbox.upload(folder, async () => tarOf({ name: "tool", mode: 0o750, content }, link));
    const entries = await entriesOf(await sandbox.download(folder));
    const tool = entries.find(({ name }) => name === "tool");
    expect([tool?.mode, sha256(tool?.content ?? "")]).toEqual([0o750, sha256(content)]);
    expect(entries).toContainEqual(expect.objectContaining(link));
    await expect(sandbox.download("/missing")).rejects.toMatchObject({ code: "not_found" });
  });

  test("blames its own state for an upload that it defeats", async () => {
    const archive = async (): Promise<Readable> =>
      tarOf({ name: "big", content: Buffer.alloc(8_000_000) });
    const blocked = sandbox.upload("/etc/passwd/folder", archive);
    await expect(blocked).rejects.toMatchObject({ code: "sandbox_unusable" });
    expect(await stdoutOf(sandbox, "echo alive")).toBe("alive\n");
  });

  test("fails an upload with its source's own error", async () => {
    async function* failing(): AsyncGenerator<Buffer> {
      for await (const chunk of tarOf({ name: "big", content: Buffer.alloc(1_000_000) })) {
        yield chunk.subarray(0, 100_000);
        if (chunk.length > 100_000) throw new Error("The disk failed.");
      }
    }
    const upload = sandbox.upload("/tmp/failed", async () => Readable.from(failing()));
    await expect(upload).rejects.toThrow("The disk failed.");
  });

  test("reports a failed build with its log", async () => {
    const word = randomUUID();
    const content = `FROM ${BASE_IMAGE}\nRUN echo said-${word} | tr a-z A-Z && false\n`;
    const context = await cluster.scheduler.blobs.put(tarOf({ name: "Dockerfile", content }));
    const image = { kind: "build", context, dockerfile: "Dockerfile" } as const;
    await expect(lease.slots[0].prepareImage(image, { timeoutMs: 150_000 })).rejects.toMatchObject({
      code: "image_build_failed",
      log: expect.stringContaining(`SAID-${word.toUpperCase()}`),
    });
  });

  test("fails its operations once it is stopped, and frees its slot", async () => {
    const { lease, sandbox } = await another();
    const command = sandbox.exec({ command: "sleep 600" });
    await sandbox.stop();
    await sandbox.stop();
    expect((await sandbox.ended).cause).toBe("stopped");
    await expect(command.result).rejects.toMatchObject(ENDED);
    await expect(sandbox.download("/etc")).rejects.toMatchObject(ENDED);
    await expect(sandbox.openTerminal({ command: "sh" })).rejects.toMatchObject(ENDED);
    await command.kill();

    const [slot] = lease.slots;
    const pull = { kind: "pull", reference: BASE_IMAGE } as const;
    const image = await slot.prepareImage(pull, { timeoutMs: 150_000 });
    const next = await slot.start({ image: image.id });
    await lease.release();
    expect((await next.ended).cause).toBe("lease_ended");
    await expect(slot.start({ image: image.id })).rejects.toMatchObject({ code: "lease_ended" });
  });

  test("says why it ended when it is killed through the engine", async () => {
    const { sandbox } = await another();
    const command = sandbox.exec({ command: "sleep 600" });
    await docker("kill", ...(await containers(`slotpool.sandbox=${sandbox.id}`)));
    await expect(command.result).rejects.toMatchObject(ENDED);
    await sandbox.stop();
    expect((await sandbox.ended).cause).toBe("sandbox_killed");
  });
});
