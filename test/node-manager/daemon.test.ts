import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { promisify } from "node:util";
import { remoteSlot } from "@slotpool/client";
import type { NodeManager } from "@slotpool/node-manager";
import { DEVELOPMENT_KEY, type SlotGrant } from "@slotpool/protocol";
import { pino } from "pino";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE } from "../support/docker.ts";
import { tempDir } from "../support/temp.ts";
import { API_KEY, bundle, type Cluster, containers, startCluster, stdoutOf } from "./cluster.ts";
import { startProxy } from "./proxy.ts";

const SPEC = { image: BASE_IMAGE };

let cluster: Cluster;
beforeEach(async () => {
  cluster = await startCluster();
});
afterEach(() => cluster.stop());

/** A call as curl would make it. */
function call(node: NodeManager, method: string, path: string, json?: object): Promise<Response> {
  const headers = { "x-api-key": API_KEY, ...(json && { "content-type": "application/json" }) };
  return fetch(node.url + path, { method, headers, body: JSON.stringify(json) });
}

async function grant(): Promise<SlotGrant> {
  return (await cluster.pool.acquire({})).slots[0].grant;
}

test("every route is in the OpenAPI document, and all but /health need the key", async () => {
  const node = await cluster.addNode();
  const { paths } = await (await call(node, "GET", "/v1/openapi.json")).json();
  const open: string[] = [];
  for (const [path, methods] of Object.entries<object>(paths)) {
    for (const method of Object.keys(methods)) {
      const url = node.url + path.replaceAll(/\{\w+\}/g, "x");
      const reply = await fetch(url, { method: method.toUpperCase() });
      // SETA's routes answer as FastAPI does to a missing header.
      const wantsKey = reply.status === 422 && /x-api-key/i.test(await reply.text());
      if (reply.status !== 401 && !wantsKey) open.push(`${method} ${path}`);
    }
  }
  expect(open).toEqual(["get /health"]);
  const command = paths["/v1/sandboxes/{sandboxId}/commands/{id}"].put;
  expect(JSON.stringify(command.requestBody)).toContain("mergeStderr");
  expect(JSON.stringify(command.responses[200].content["application/x-ndjson"])).toContain(
    "exitCode",
  );
  const upload = paths["/v1/sandboxes/{sandboxId}/uploads/{id}"].put;
  expect(Object.keys(upload.requestBody.content)).toEqual(["application/octet-stream"]);
});

test("plain HTTP can drive a sandbox, and the metrics count it", async () => {
  const node = await cluster.addNode();
  const start = await call(node, "PUT", "/v1/starts/s1", { grant: await grant(), spec: SPEC });
  const sandbox = `/v1/sandboxes/${(await start.json()).id}`;
  const run = (json: object): Promise<Response> =>
    call(node, "PUT", `${sandbox}/commands/c1`, json);

  const lines = (await (await run({ command: "echo hi" })).text()).trim().split(/\n+/);
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { stream: "stdout", base64: btoa("hi\n") },
    { outcome: "exited", exitCode: 0 },
  ]);
  expect((await run({ command: "echo other" })).status).toBe(409);
  expect(await (await run({})).json()).toMatchObject({
    error: { code: "invalid_request", message: expect.stringContaining("command") },
  });
  const notTar = await call(node, "PUT", `${sandbox}/uploads/u1?folder=/tmp`, { a: 1 });
  expect((await notTar.json()).error.message).toContain("application/octet-stream");
  expect((await call(node, "GET", "/v1/sandboxes/unknown/end")).status).toBe(410);

  await call(node, "DELETE", sandbox);
  expect(await (await call(node, "GET", `${sandbox}/end`)).json()).toMatchObject({
    cause: "stopped",
  });
  const metrics = await (await call(node, "GET", "/metrics")).text();
  expect(metrics).toContain("slotpool_node_slots 4\n");
  expect(metrics).toContain('slotpool_node_sandboxes_ended_total{cause="stopped"} 1\n');
  expect(metrics).toContain('route="/v1/starts/:id",status="200"} 1\n');
});

test("a download that fails at the node is cut off, and the node says why", async () => {
  const node = await cluster.addNode();
  const sandbox = await (await cluster.pool.acquire({})).slots[0].start(SPEC);
  await stdoutOf(sandbox, "truncate -s 1G /huge");
  const path = `/v1/sandboxes/${sandbox.id}`;
  const download = await call(node, "GET", `${path}/files?path=/huge&downloadId=d1`);
  await sandbox.stop();
  await expect(download.arrayBuffer()).rejects.toThrow("terminated");
  const why = await call(node, "GET", `${path}/downloads/d1`);
  expect((await why.json()).error.code).toBe("sandbox_ended");
});

test("a node that cannot join fails with one error that names the fix", async () => {
  const away = await startProxy(cluster.url);
  onTestFinished(away.stop);
  away.mode = "down";
  const cases = [
    [{ apiKey: "wrong" }, "unauthorized", cluster.url],
    [{ schedulerUrl: away.url }, "scheduler_unreachable", away.url],
    [{ schedulerUrl: "localhost:8000" }, "invalid_config", "Give a URL"],
    [{ advertiseUrl: "node-1" }, "invalid_config", "Give a URL"],
    [{ listen: { host: "0.0.0.0", port: 0 }, apiKey: DEVELOPMENT_KEY }, "invalid_config", "key"],
  ] as const;
  for (const [options, code, words] of cases) {
    const message = expect.stringContaining(words);
    await expect(cluster.addNode(options)).rejects.toMatchObject({ code, message });
  }
  expect((await cluster.scheduler.status()).nodes).toEqual([]);
});

test("a node on every address advertises the one that reaches the scheduler", async () => {
  const { url, nodeId } = await cluster.addNode({ listen: { host: "0.0.0.0", port: 0 } });
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
  expect((await cluster.scheduler.status()).nodes).toMatchObject([{ nodeId, url, healthy: true }]);
});

test("an outage of the scheduler is logged once and kills nothing; its word ends a lease", async () => {
  const proxy = await startProxy(cluster.url);
  onTestFinished(proxy.stop);
  const log: string[] = [];
  const logger = pino({}, { write: (line) => void log.push(line) });
  await cluster.addNode({ schedulerUrl: proxy.url, logger });
  const lease = await cluster.pool.acquire({});
  const sandbox = await lease.slots[0].start(SPEC);

  for (let lost = 0; lost < 2; lost++) proxy.once(/report/, { requestBytes: 0 });
  await expect.poll(() => log.join()).toContain("takes reports again");
  expect(log.filter((line) => line.includes("reports are failing"))).toHaveLength(1);
  expect(log.join()).not.toContain(API_KEY);
  expect(await stdoutOf(sandbox, "echo alive")).toBe("alive\n");

  await cluster.scheduler.releaseLease(lease.id);
  await expect.poll(() => containers(`slotpool.lease=${lease.id}`)).toEqual([]);
  expect((await sandbox.ended).cause).toBe("lease_ended");
});

test("closing tells the scheduler and the holders, and leaves nothing on the engine", async () => {
  const node = await cluster.addNode();
  const sandbox = await (await cluster.pool.acquire({})).slots[0].start(SPEC);
  await stdoutOf(sandbox, "true");
  const command = sandbox.exec({ command: "sleep 600" });
  await Promise.all([node.close(), node.close()]);
  expect(await containers(`slotpool.node=${node.nodeId}`)).toEqual([]);
  expect((await sandbox.ended).cause).toBe("lease_ended");
  await expect(command.result).rejects.toMatchObject({ code: "sandbox_ended" });
  expect((await cluster.scheduler.status()).nodes).toMatchObject([
    { healthy: false, problem: expect.stringContaining("shut down") },
  ]);
});

test("a node that no longer knows a sandbox has lost it", async () => {
  const dataDir = tempDir();
  const first = await cluster.addNode({ dataDir });
  const proxy = await startProxy(first.url);
  onTestFinished(proxy.stop);
  const slot = remoteSlot(
    { ...(await grant()), nodeUrl: proxy.url },
    { apiKey: API_KEY, leaseSignal: new AbortController().signal, patienceMs: 170_000 },
  );
  const sandbox = await slot.start(SPEC);
  proxy.mode = "down";
  proxy.cutAll();
  await first.close();
  const listen = { host: "127.0.0.1", port: Number(new URL(first.url).port) };
  expect((await cluster.addNode({ dataDir, listen })).nodeId).toBe(first.nodeId);
  proxy.mode = "up";
  expect(await sandbox.ended).toEqual({
    cause: "node_lost",
    message: expect.stringContaining("does not know sandbox"),
  });
});

test.each(["sandbox.stop()", "slot.release()"])("a process exits after %s", async (ending) => {
  const node = await cluster.addNode();
  const contents = `
    import { remoteSlot } from "@slotpool/client";
    const options = { apiKey: process.argv[3], leaseSignal: new AbortController().signal };
    const slot = remoteSlot(JSON.parse(process.argv[2]), options);
    const sandbox = await slot.start({ image: "${BASE_IMAGE}" });
    sandbox.exec({ command: "sleep 600" });
    (await sandbox.openTerminal({ command: "sleep 600" })).read(0, 600000).catch(() => {});
    await sandbox.download("/usr/lib");
    await ${ending};
    console.log((await sandbox.ended).cause);`;
  const outfile = await bundle(contents);
  onTestFinished(() => rmSync(outfile, { force: true }));
  const args = [outfile, JSON.stringify(await grant()), API_KEY];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 150_000 });
  expect(stdout).toBe(ending === "sandbox.stop()" ? "stopped\n" : "lease_ended\n");
  await expect.poll(() => containers(`slotpool.node=${node.nodeId}`)).toEqual([]);
});
