import { imageKeyOf, NodeReportReply, prospectOf, sandboxKeyOf } from "@slotpool/protocol";
import { Pool } from "@slotpool/sdk";
import { expect, test } from "vitest";
import { BOUNDS } from "../apps/scheduler/src/bounds.ts";
import { callJson } from "../packages/client/src/http.ts";
import { claimJob, runOf } from "./support/attempts.ts";
import { API_KEY, nodeReport, type Rig, shortTask, startRig } from "./support/scheduler.ts";

const taskOf = (name: string, env = {}) =>
  shortTask(name, { image: { kind: "pull", reference: name }, sandbox: { env } });

/** Reports for a node until its wishes, as images and counts, are those expected. */
function wishesOf(rig: Rig, nodeId: string, capacity = {}) {
  return expect.poll(async () => {
    const { ahead } = await rig.client.reportNode(nodeReport(nodeId, rig.url, capacity));
    return ahead.map(
      ({ image, sandbox, count }) => `${image.reference} ${sandbox ? count : "image"}`,
    );
  });
}

test("a node hears of rollouts, waiting leases and announcements, for as long as they last", async () => {
  const rig = await startRig(undefined, { quotas: { small: 1 } });
  const { client } = rig;
  const wishes = () => wishesOf(rig, "n1", { slots: 8 });
  await rig.report("n1", { slots: 8 });
  await client.askLease("all", { slots: 8 }, { waitMs: 0 });

  const groups = [
    { task: taskOf("farm"), rollouts: 2 },
    { task: taskOf("secret", { TOKEN: ["$", "{TOKEN}"].join("") }), rollouts: 1 },
  ];
  await client.submitRun("r", { ...runOf(1), groups });
  await client.askLease("next", { slots: 3, expects: prospectOf(taskOf("lease")) }, { waitMs: 0 });
  const batch = { tenant: "small", prospects: [prospectOf(taskOf("batch"), 50)], ttlMs: 3000 };
  await client.announce("a", batch);
  await wishes().toEqual(["farm 2", "secret image", "lease 3", "batch 1"]);

  await client.cancelRun("r");
  await client.releaseLease("next");
  await client.announce("b", { prospects: [prospectOf(taskOf("later"), 2)] });
  await rig.advance(batch.ttlMs);
  await wishes().toEqual(["later 2"]);

  for (let at = 0; at < BOUNDS.tenantAnnouncements; at++) await client.announce(`c${at}`, batch);
  await expect(client.announce("over", batch)).rejects.toThrow("may have 32 announcements");
  await client.announce("c0", batch);
  await client.withdraw("b");
  await client.withdraw("b");
  await rig.advance(batch.ttlMs);
  await wishes().toEqual([]);
  expect(await rig.redis.keys("*announcement*")).toEqual([]);
});

test("announced tasks go to the nodes that could run them, as their rollouts will ask", async () => {
  const rig = await startRig();
  const capacity = { slots: 8, networks: ["public"] };
  await rig.report("n1", capacity);
  const closed = { ...taskOf("closed"), stageNetworks: { agent: "no-network" } };
  const tasks = [taskOf("open"), closed, taskOf("secret", { A: ["$", "{A}"].join("") })];
  await rig.client.announceTasks("a", { tasks, rollouts: 2 });
  await wishesOf(rig, "n1", capacity).toEqual(["open 2", "secret image"]);

  const model = { url: "http://127.0.0.1:1/v1", name: "unused" };
  const agent = { kind: "installed", program: "codex", model };
  const config = { agent, timeLimits: { setupMs: 1000 }, timeoutMultiplier: 3 };
  await rig.client.announceTasks("a", { tasks, config });
  await wishesOf(rig, "n1", capacity).toEqual(["open image", "secret image"]);
  const { ahead } = await rig.client.reportNode(nodeReport("n1", rig.url, capacity));
  expect(ahead.map(({ setupMs }) => setupMs)).toEqual([3000, 3000]);

  const announce = (request) => rig.client.announceTasks("a", request);
  await expect(announce({ tasks, rolouts: 2 })).rejects.toThrow("no setting rolouts");
  await expect(announce({ tasks: Array(1025).fill(closed) })).rejects.toThrow("at most 1024");
  const large = taskOf("large", { A: "a".repeat(2000) });
  await expect(announce({ tasks: Array(600).fill(large) })).rejects.toThrow("Announce fewer");

  await rig.client.withdraw("a");
  await rig.client.submitRun("r", { config, groups: [{ task: taskOf("queued"), rollouts: 2 }] });
  await wishesOf(rig, "n1", capacity).toEqual(["queued image"]);
});

test("the SDK's leases go to the nodes that warmed what it announced", async () => {
  const rig = await startRig();
  await using pool = new Pool({ url: rig.url, apiKey: API_KEY });
  const nodeIds = ["n1", "n2"];
  const capacity = { slots: 8, networks: ["public"] };
  for (const nodeId of nodeIds) await rig.report(nodeId, capacity);
  await pool.announceSandboxes("image", 4);
  for (const nodeId of nodeIds) {
    const wishes = async () =>
      (await rig.client.reportNode(nodeReport(nodeId, rig.url, capacity))).ahead;
    await expect.poll(wishes).toMatchObject([{ count: 2 }]);
  }
  const key = sandboxKeyOf({ image: { kind: "pull", reference: "image" }, resources: {} });
  for (const nodeId of nodeIds) await rig.report(nodeId, capacity, { warm: [{ key, count: 2 }] });

  await pool.lease({ slots: 4, expects: "image" });
  expect((await pool.status()).nodes.map(({ freeSlots }) => freeSlots)).toEqual([6, 6]);
});

test("leases and rollouts go to warm sandboxes, images and the networks that they need", async () => {
  const rig = await startRig();
  const { client } = rig;
  const expects = prospectOf(taskOf("t"));
  const big = { slots: 100, networks: ["public"] };
  const warm = [{ key: sandboxKeyOf(expects), count: 1 }];
  await rig.report("cold", { ...big, networks: ["public", "allowlist"] });
  await rig.report("holder", big, { images: [imageKeyOf(expects.image)] });
  await rig.report("warm", big, { warm, startsInFlight: 9 });
  const nodeFor = async (id: string, request) =>
    (await client.askLease(id, request, { waitMs: 0 })).grants[0].nodeId;

  expect(await nodeFor("a", { expects })).toBe("warm");
  expect(await nodeFor("b", { expects })).toBe("holder");
  expect(await nodeFor("c", { expects, requires: { networks: ["allowlist"] } })).toBe("cold");

  await rig.report("warm", big, { warm, startsInFlight: 9 });
  await client.reportRunner({ runnerId: "r1", capacity: 8, leaseIds: [] });
  await client.submitRun("r", { ...runOf(1), groups: [{ task: taskOf("t"), rollouts: 1 }] });
  expect((await claimJob(rig)).grant.nodeId).toBe("warm");

  // The same sandbox, but for a stage that one node alone can enforce, and one that none can.
  await rig.report("warm", big, { warm, startsInFlight: 9 });
  const groups = [{ allowedHosts: ["example.org"] }, "no-network"].map((agent) => ({
    task: { ...taskOf("t"), stageNetworks: { agent } },
    rollouts: 1,
  }));
  await client.submitRun("walled", { ...runOf(1), groups });
  expect((await claimJob(rig)).grant.nodeId).toBe("cold");
  const { results } = await client.results("walled", { cursor: 0, waitMs: 10_000 });
  expect(results).toMatchObject([{ group: 1, result: { failure: { cause: "never_fits" } } }]);
});

test("a report names leases until the scheduler lacks one, and hears of the pool's public hosts", async () => {
  const rig = await startRig();
  await rig.report("n1", {}, { url: "http://node.example:8001", notEnforced: ["No firewall."] });
  await rig.report("n2", {}, { url: "http://10.0.0.2:8001" });
  expect((await rig.client.status()).nodes[0].notEnforced).toEqual(["No firewall."]);
  const send = (heldLeaseIds: string[]) => {
    const json = { ...nodeReport("n3", rig.url), heldLeaseIds };
    return callJson(
      rig.client.peer,
      { method: "POST", path: "/v1/nodes/report", json },
      NodeReportReply,
    );
  };
  await expect.poll(async () => (await send([])).poolHosts).toEqual(["node.example"]);

  for (const id of ["held", "over"]) {
    await rig.client.askLease(id, { requires: { nodeId: "n3" } }, { waitMs: 0 });
  }
  await rig.client.releaseLease("over");
  expect(await send(["held", "over"])).toMatchObject({ endedLeaseIds: ["over"] });
  for (const lacking of [
    ["held", "lost"],
    ["held", "held"],
  ]) {
    expect(await send(lacking)).toMatchObject({ endedLeaseIds: [], wantsHoldings: true });
  }
});
