import { type ChildProcessByStdio, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  describe,
  expect,
  onTestFinished,
  test,
} from "vitest";
import { BASE_IMAGE, docker } from "../support/docker.ts";
import { containerOf } from "../support/node.ts";
import { tempDir } from "../support/temp.ts";
import { API_KEY, bundle, type Cluster, containers, startCluster, stdoutOf } from "./cluster.ts";

const SPEC = { image: BASE_IMAGE };

/** Holds a sandbox. On a line of input it tries everything that it could do before. */
const HOLDER = `
  import { once } from "node:events";
  import { RemotePool, SchedulerClient } from "@slotpool/client";
  const [url, apiKey, image] = process.argv.slice(2);
  const lease = await new RemotePool(new SchedulerClient({ url, apiKey })).acquire({});
  const [slot] = lease.slots;
  const sandbox = await slot.start({ image });
  await sandbox.openTerminal({ command: "cat" });
  console.log(JSON.stringify({ grant: slot.grant, sandboxId: sandbox.id }));
  await once(process.stdin, "data");
  const tries = await Promise.allSettled([sandbox.exec({ command: "touch /stale" }).result, slot.start({ image })]);
  await sandbox.stop();
  await lease.release();
  console.log(JSON.stringify(tries.map(({ reason }) => reason?.code)));`;

interface Holder {
  child: ChildProcessByStdio<Writable, Readable, null>;
  /** Its next line of JSON. */
  read<T>(): Promise<T>;
}

let cluster: Cluster;
afterEach(() => cluster.stop());

describe("a holder in a process of its own", () => {
  let program: string;
  beforeAll(async () => {
    program = await bundle(HOLDER);
  });
  afterAll(() => rmSync(program, { force: true }));
  beforeEach(async () => {
    cluster = await startCluster({ leaseTtlMs: 4000 });
  });

  function startHolder(image: string): Holder {
    const child = spawn(process.execPath, [program, cluster.url, API_KEY, image], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    const closed = once(child, "close");
    onTestFinished(async () => {
      child.kill("SIGKILL");
      await closed;
    });
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    return { child, read: async () => JSON.parse((await lines.next()).value) };
  }

  test("that is paused past its lease is refused everything, and cannot touch its successor", async () => {
    const node = await cluster.addNode({ slots: 1 });
    const holder = startHolder(BASE_IMAGE);
    const { grant, sandboxId } = await holder.read<{ grant: object; sandboxId: string }>();
    holder.child.kill("SIGSTOP");
    const [slot] = (await cluster.pool.acquire({})).slots;
    const successor = await slot.start(SPEC);

    // By plain HTTP, since the client itself soon learns of the end and stops asking.
    const answerTo = async (method: string, path: string, body?: object): Promise<string> => {
      const type = body instanceof Buffer ? "application/octet-stream" : "application/json";
      const headers = { "x-api-key": API_KEY, ...(body && { "content-type": type }) };
      const init = {
        method,
        headers,
        body: body instanceof Buffer ? new Uint8Array(body) : JSON.stringify(body),
      };
      return (await (await fetch(node.url + path, init)).json()).error?.code ?? "done";
    };
    const image = { kind: "pull", reference: BASE_IMAGE };
    const old = `/v1/sandboxes/${sandboxId}`;
    const onSlot = await Promise.all([
      answerTo("PUT", `/v1/preparations/${randomUUID()}`, { grant, image, timeoutMs: 60_000 }),
      answerTo("PUT", `/v1/starts/${randomUUID()}`, { grant, spec: SPEC }),
    ]);
    const onSandbox = await Promise.all([
      answerTo("PUT", `${old}/commands/c`, { command: "touch /stale" }),
      answerTo("PUT", `${old}/terminals/t`, { command: "touch /stale" }),
      answerTo("PUT", `${old}/uploads/u?folder=/stale`, Buffer.alloc(1024)),
      answerTo("GET", `${old}/files?path=/etc`),
    ]);
    expect([...new Set(onSlot), ...new Set(onSandbox)]).toEqual(["lease_ended", "sandbox_ended"]);

    holder.child.stdin.write("\n");
    holder.child.kill("SIGCONT");
    expect(await holder.read()).toEqual(["sandbox_ended", "lease_ended"]);
    expect(await stdoutOf(successor, "test -e /stale || echo untouched")).toBe("untouched\n");
    expect(await containers(`slotpool.node=${node.nodeId}`)).toEqual([
      await containerOf(successor),
    ]);
  });

  test("that is killed loses its sandbox with its lease, anonymous volumes included", async () => {
    const image = `slotpool-test:${randomUUID()}`;
    const seed = await docker("create", BASE_IMAGE, "true");
    await docker("commit", "--change", "VOLUME /data", seed, image).finally(() =>
      docker("rm", seed),
    );
    onTestFinished(async () => void (await docker("rmi", "--force", image)));
    const { nodeId } = await cluster.addNode();
    const holder = startHolder(image);
    await holder.read();
    const [container] = await containers(`slotpool.node=${nodeId}`);
    const volume = await docker("inspect", "-f", "{{range .Mounts}}{{.Name}}{{end}}", container);
    expect(await docker("volume", "ls", "-q")).toContain(volume);

    holder.child.kill("SIGKILL");
    await expect.poll(() => containers(`slotpool.node=${nodeId}`)).toEqual([]);
    await expect.poll(() => docker("volume", "ls", "-q")).not.toContain(volume);
    expect((await cluster.scheduler.status()).nodes).toMatchObject([{ freeSlots: 4 }]);
  });
});

describe("a drain", () => {
  const never = new AbortController().signal;
  beforeEach(async () => {
    cluster = await startCluster();
  });

  test("of an idle node is over at once, and asks for no work", async () => {
    const node = await cluster.addNode({ labels: { gpu: "no" } });
    await node.drain(never);
    await expect
      .poll(async () => (await cluster.scheduler.status()).nodes)
      .toMatchObject([
        {
          healthy: false,
          problem: expect.stringContaining("draining"),
          capacity: { labels: { gpu: "no" } },
        },
      ]);
  });

  test("serves a grant that the node had not yet seen, and waits for its release", async () => {
    const node = await cluster.addNode({ dataDir: tempDir() });
    const lease = await cluster.pool.acquire({});
    let isDrained = false;
    const drained = node.drain(never).then(() => {
      isDrained = true;
    });
    await expect.poll(async () => (await cluster.scheduler.status()).nodes[0].healthy).toBe(false);
    expect(await stdoutOf(await lease.slots[0].start(SPEC), "echo hi")).toBe("hi\n");
    expect(isDrained).toBe(false);
    await lease.release();
    await drained;
    await node.close();
    expect(await containers(`slotpool.node=${node.nodeId}`)).toEqual([]);
  });

  test("that is cut short leaves nothing behind if the node has no data folder", async () => {
    const node = await cluster.addNode();
    await (await cluster.pool.acquire({})).slots[0].start(SPEC);
    await node.drain(AbortSignal.abort());
    await node.close();
    expect(await containers(`slotpool.node=${node.nodeId}`)).toEqual([]);
  });
});
