import { randomUUID } from "node:crypto";
import { rmSync, statfsSync, writeFileSync } from "node:fs";
import { RemotePool } from "@slotpool/client";
import { startNodeManager } from "@slotpool/node-manager";
import { type ImageSpec, imageKeyOf } from "@slotpool/protocol";
import { POOL_KEY } from "@slotpool/store";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { BOUNDS } from "../../apps/scheduler/src/bounds.ts";
import { IMAGE_LIMITS } from "../../apps/scheduler/src/images/scripts.ts";
import { createKey, send } from "../access/support.ts";
import { type OwnEngine, TINY_IMAGE } from "../node-manager/own-engine.ts";
import { blobs, buildOf, run } from "../support/node.ts";
import { logger, startRig } from "../support/scheduler.ts";
import { type Gate, type Hosts, namesOn, REGISTRY, startHosts } from "./hosts.ts";
import { join, type Member } from "./members.ts";

let hosts: Hosts;
let engines: [OwnEngine, OwnEngine];

beforeAll(async () => {
  hosts = await startHosts(2);
  engines = hosts.engines as typeof engines;
});
afterAll(() => hosts.stop());

async function startPool(options = {}, ofSecond = {}) {
  const rig = await startRig();
  const shared = { dockerConfig: hosts.dockerConfig(), ...options };
  const [a, b] = await Promise.all([
    join(rig, engines[0], shared),
    join(rig, engines[1], { ...shared, ...ofSecond }),
  ]);
  return { rig, a, b };
}

/** No two builds of it give the same content. */
async function gated(more = ""): Promise<{ gate: Gate; spec: ImageSpec }> {
  const gate = hosts.gate();
  return { gate, spec: await buildOf(`FROM scratch\n${gate.step}\n${more}\n`) };
}

async function opened(): Promise<{ gate: Gate; spec: ImageSpec }> {
  const { gate, spec } = await gated();
  gate.open();
  return { gate, spec };
}

/** Starts a build on the first, for which the second then waits. */
async function contend(first: Member, second: Member, gate: Gate, spec: ImageSpec) {
  const making = first.prepare(spec).catch((error) => error);
  await expect.poll(() => gate.arrivals).toBe(1);
  const before = second.uplink.count(/claims/);
  const waiting = second.prepare(spec).catch((error) => error);
  await expect.poll(() => second.uplink.count(/claims/)).toBeGreaterThan(before + 1);
  return { making, waiting };
}

const pullOf = (reference: string): ImageSpec => ({ kind: "pull", reference });

describe("from a peer", () => {
  test("eight on two nodes share one build, and get the same content", async () => {
    const [{ a, b }, { gate, spec }] = [await startPool(), await opened()];
    const all = await Promise.all([a, b, a, b, a, b, a, b].map((node) => node.prepare(spec)));
    expect(all).toEqual(Array(8).fill({ ...all[0], cached: false, emulated: false }));
    expect(gate.arrivals).toBe(1);
    const ids = engines.map((each) => each.docker("inspect", "-f", "{{.Id}}", all[0]?.id ?? ""));
    expect(new Set(await Promise.all(ids)).size).toBe(1);
    expect([a, b].map((node) => node.outcomes().peer).sort()).toEqual([0, 1]);
    for (const node of [a, b]) expect(node.images.held()).toEqual([imageKeyOf(spec)]);
  });

  test("a pull is made once, though its tag moves and a transfer is cut", async () => {
    const [{ a, b }, spec] = [await startPool(), pullOf(`${REGISTRY}/moving:1`)];
    await hosts.publish("moving:1");
    const first = await a.prepare(spec);
    await hosts.publish("moving:1");
    hosts.requests.length = 0;
    a.door.once(/images/, { replyBytes: 2000 });
    expect(await b.prepare(spec)).toEqual(first);
    expect(a.door.count(/images/)).toBe(2);
    expect(hosts.requests).toEqual([]);
  });

  test("a node whose own image of a name differs runs the pool's, until that is replaced", async () => {
    const [{ a, b }, name] = [await startPool(), "operators:1"];
    const make = async (engine: OwnEngine): Promise<string> => {
      const container = await engine.docker("create", TINY_IMAGE, "sh");
      await engine.docker("commit", "-c", `ENV MARK=${randomUUID()}`, container, name);
      return engine.docker("inspect", "-f", "{{.Id}}", name);
    };
    const [, theirs] = await Promise.all(engines.map(make));
    const first = await a.prepare(pullOf(name));
    expect(first).toMatchObject({ id: name, cached: true });
    expect(await b.prepare(pullOf(name))).toMatchObject({ contentId: first.contentId });
    expect(await engines[1].docker("inspect", "-f", "{{.Id}}", name)).toBe(theirs);

    await make(engines[0]);
    const second = await a.prepare(pullOf(name));
    expect(second).toMatchObject({ id: name, cached: true });
    expect(second.contentId).not.toBe(first.contentId);
  });

  test("an image whose only holder cannot be reached is made again", async () => {
    const [{ a, b }, { gate, spec }] = [await startPool({ patienceMs: 1 }), await opened()];
    await a.prepare(spec);
    a.door.mode = "down";
    await b.prepare(spec);
    expect([gate.arrivals, b.outcomes().built]).toEqual([2, 1]);
  });

  test("an image that its only holder has lost is made again", async () => {
    const [{ a, b }, { gate, spec }] = [await startPool(), await opened()];
    await engines[0].docker("rmi", (await a.prepare(spec)).id);
    const again = await b.prepare(spec);
    expect(await a.prepare(spec)).toEqual(again);
    expect(gate.arrivals).toBe(2);
  });
});

describe("through a registry with a password", () => {
  const registry = `${REGISTRY}/pool`;

  test("an image outlives its builder, and leaves no name but ours", async () => {
    const [{ a, b }, { gate, spec }] = [await startPool({ registry }), await opened()];
    const built = await a.prepare(spec);
    await a.die();
    expect(await b.prepare(spec)).toEqual(built);
    expect(gate.arrivals).toBe(1);
    expect(b.outcomes()).toMatchObject({ registry: 1, peer: 0 });
    for (const engine of engines) expect((await namesOn(engine)).join()).not.toContain(registry);
  });

  test("a peer stands in when the registry is too slow to make progress", async () => {
    const [{ a, b }, { spec }] = [await startPool({ registry, patienceMs: 1 }), await opened()];
    const built = await a.prepare(spec);
    expect(await b.prepare(spec)).toEqual(built);
    expect(b.outcomes()).toMatchObject({ registry: 0, peer: 1 });
  });

  test("a peer stands in when a node's password is wrong, to pull or to push", async () => {
    const auths = { [REGISTRY]: { username: "pool", password: "not-the-password" } };
    const { a, b } = await startPool({ registry }, { dockerConfig: hosts.dockerConfig({ auths }) });
    for (const [maker, other] of [[a, b] as const, [b, a] as const]) {
      const { spec } = await opened();
      const built = await maker.prepare(spec);
      expect(await other.prepare(spec)).toEqual(built);
      expect(other.outcomes()).toMatchObject({ registry: 0, peer: 1 });
    }
  });
});

describe("failures", () => {
  test("a failing build runs once, and gives its log to the waiters of every node", async () => {
    const { a, b } = await startPool();
    const { gate, spec } = await gated(
      `FROM ${TINY_IMAGE}\nCOPY --from=0 /gate /\nRUN echo broken-$((6*7)); exit 3`,
    );
    const { making, waiting } = await contend(a, b, gate, spec);
    gate.open();
    const failure = { code: "image_build_failed", log: expect.stringContaining("broken-42") };
    expect(await making).toMatchObject(failure);
    expect(await waiting).toMatchObject(failure);
    await expect(b.prepare(spec)).rejects.toMatchObject(failure);
    expect(gate.arrivals).toBe(1);
  });

  test("when a builder dies, a node that waited builds", async () => {
    const [{ rig, a, b }, { gate, spec }] = [await startPool(), await gated()];
    const { waiting } = await contend(a, b, gate, spec);
    await a.die();
    await rig.advance(IMAGE_LIMITS.workMs);
    await expect.poll(() => gate.arrivals).toBe(2);
    gate.open();
    expect(await waiting).toMatchObject({ cached: false });
    expect(b.outcomes()).toMatchObject({ built: 1, failed: 0 });
  });

  test("after a wipe of Redis, neither a running build nor a finished one is repeated", async () => {
    const [{ rig, a, b }, done, running] = [await startPool(), await opened(), await gated()];
    const built = await a.prepare(done.spec);
    const { making, waiting } = await contend(a, b, running.gate, running.spec);
    await rig.wipe();
    const copied = b.prepare(done.spec);
    expect(await copied).toEqual(built);
    const [record] = await rig.redis.keys(`${POOL_KEY}:image:${imageKeyOf(running.spec)}:*`);
    await expect.poll(() => rig.redis.hexists(record ?? "", "maker")).toBe(1);
    await rig.advance(BOUNDS.settleMs);
    const before = b.uplink.count(/claims/);
    await expect.poll(() => b.uplink.count(/claims/)).toBeGreaterThan(before + 1);
    running.gate.open();
    expect(await waiting).toEqual(await making);
    expect([done.gate.arrivals, running.gate.arrivals]).toEqual([1, 1]);
  });

  test("a node that has the image needs no scheduler", async () => {
    const { a } = await startPool();
    a.uplink.mode = "down";
    expect(await a.prepare(pullOf(TINY_IMAGE))).toMatchObject({ id: TINY_IMAGE, cached: true });
  });
});

test("node managers give a group one image, only to nodes, and a nearly full one gets no work", async () => {
  const rig = await startRig();
  const managers = await Promise.all(
    engines.map(async ({ host: dockerHost }) => {
      const { key: apiKey } = await createKey(rig.client, "node");
      const place = { listen: { host: "127.0.0.1", port: 0 }, schedulerUrl: rig.url, dockerHost };
      const manager = await startNodeManager({ ...place, apiKey, logger, slots: 1 });
      onTestFinished(() => manager.close());
      return manager;
    }),
  );
  const pool = new RemotePool(rig.client);
  onTestFinished(() => pool.close());
  const gate = hosts.gate();
  gate.open();
  const spec = await buildOf(`FROM ${TINY_IMAGE}\n${gate.step}\n`);
  await rig.client.blobs.put(await blobs.open(spec.context));

  const group = await pool.acquire({ slots: 2 });
  const [first, second] = await Promise.all(
    group.slots.map(async (slot) => {
      const { id, contentId, emulated } = await slot.prepareImage(spec, { timeoutMs: 170_000 });
      const { stdout } = await run(await slot.start({ image: id }), "cat /gate");
      return { contentId, emulated, stdout };
    }),
  );
  expect(first).toMatchObject({ emulated: false, stdout: expect.stringMatching(/^[\w-]{36}$/) });
  expect(second).toEqual(first);
  expect(gate.arrivals).toBe(1);
  await group.release();

  const { key } = await createKey(rig.client, "client", "a-tenant");
  const refusals = await Promise.all([
    send(`${rig.url}/v1/images/claims`, key, "POST", {}),
    send(`${rig.url}/v1/images/reports`, key, "POST", {}),
    send(`${managers[0]?.url}/v1/images/${imageKeyOf(spec)}/${first?.contentId}`, key),
  ]);
  expect(refusals.map(({ code }) => code)).toEqual(Array(3).fill("forbidden"));

  const filler = `${engines[0].disk}/filler`;
  onTestFinished(() => rmSync(filler, { force: true }));
  // It is topped up, since eviction makes room too.
  const fillAndAsk = async () => {
    const { bavail, bsize } = statfsSync(engines[0].disk);
    writeFileSync(filler, Buffer.alloc(Math.max(bavail * bsize - 3 * 2 ** 20, 0)), { flag: "a" });
    return (await rig.client.status()).nodes.find(({ nodeId }) => nodeId === managers[0]?.nodeId);
  };
  await expect.poll(fillAndAsk).toMatchObject({ problem: expect.stringContaining("is full") });
  const [slot] = (await pool.acquire({})).slots;
  expect(slot?.grant.nodeId).toBe(managers[1]?.nodeId);
  const waits: unknown[] = [];
  const next = pool.acquire({}, { onWait: (waiting) => waits.push(waiting) });
  await expect.poll(() => waits.length).toBeGreaterThan(0);
  rmSync(filler);
  expect((await next).slots[0]?.grant.nodeId).toBe(managers[0]?.nodeId);
});
