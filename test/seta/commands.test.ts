// SETA's files and variables, through the built command.
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFailed, test } from "vitest";
import { spawnSlotpool } from "../support/cli.ts";
import { containersOf } from "../support/node.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { Api, datasetRoot, hex, NodeApi, Pool, SchedulerApi } from "./support.ts";

async function freeAddress(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

test("a pool set up as SETA's keeps its groups, sessions and dataset when its daemons are killed", async () => {
  const { redisUrl } = await Pool.forTest();
  const [schedulerAt, nodeAt] = await Promise.all([freeAddress(), freeAddress()]);
  const key = hex(32);
  const scheduler = new SchedulerApi(`http://${schedulerAt}`);
  const node = new NodeApi(`http://${nodeAt}`, key);
  const cwd = writeTree(tempDir(), { "nodes.yaml": `nodes: [{ url: "${node.url}", slots: 3 }]` });
  const env = { NODE_MANAGER_API_KEY: key, DATASET_ROOT: datasetRoot(), HARBOR_ROOT: "/harbor" };
  const start = async (name: string, address: string, ...flags: string[]) => {
    const args = [name, "--listen", address, "--data-dir", join(cwd, name), ...flags];
    const daemon = spawnSlotpool(args, { cwd, env });
    onTestFailed(() => console.error(daemon.output()));
    await expect.poll(daemon.output).toContain("Server listening");
    return daemon;
  };
  const startBoth = async () => [
    await start("scheduler", schedulerAt, "--redis", redisUrl, "--nodes", "nodes.yaml"),
    await start("node", nodeAt, "--scheduler", scheduler.url),
  ];

  const killed = await startBoth();
  await expect.poll(() => scheduler.freeSlots()).toEqual([3]);
  await scheduler.post("/setup_dataset", { dataset_name: "tasks" });
  const group = `alpha_${hex(8)}`;
  await scheduler.allocate(group, 3);
  expect((await node.up("kept", "alpha")).remote_agent_dir).toBe("/harbor/trials/kept/agent");
  await node.exec("kept", "echo work >> /work", { request_id: "once" });
  for (const { child } of killed) child.kill("SIGKILL");
  await Promise.all(killed.map(({ done }) => done));

  const restarted = await startBoth();
  expect((await node.get("/health")).body.active_dataset).toBe("tasks");
  expect(await node.exec("kept", "echo work >> /work", { request_id: "once" })).toMatchObject({
    status: 500,
    body: { detail: expect.stringContaining("not run again") },
  });
  expect(await node.stdout("kept", "cat /work")).toBe("work\n");
  await node.down(await node.started("alpha"));
  expect((await node.down("kept")).body.success).toBe(true);
  expect(await scheduler.release(group)).toBe(3);
  await expect.poll(() => scheduler.freeSlots()).toEqual([3]);

  const { nodes } = (await new Api(scheduler.url, key).get("/v1/status")).body;
  await expect.poll(() => containersOf(nodes[0].nodeId)).toEqual([]);
  for (const { child, done, output } of restarted.reverse()) {
    child.kill("SIGINT");
    await done;
    expect(output()).not.toContain(key);
  }
});
