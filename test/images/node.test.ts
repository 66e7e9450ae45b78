import { randomUUID } from "node:crypto";
import { readFileSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type ImageSpec, imageKeyOf } from "@slotpool/protocol";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { connectEngine } from "../../packages/node/src/engine/engine.ts";
import { listBuildCache } from "../../packages/node/src/engine/images/build-cache.ts";
import { inspectImage } from "../../packages/node/src/engine/images.ts";
import { Disk } from "../../packages/node/src/health/disk.ts";
import { type Images, type OpenImages, openImages } from "../../packages/node/src/images/index.ts";
import { type OwnEngine, TINY_IMAGE } from "../node-manager/own-engine.ts";
import { blobs, buildOf } from "../support/node.ts";
import { tempDir } from "../support/temp.ts";
import { BASIC, type Hosts, LOGIN, namesOn, REGISTRY, STRANGER, startHosts } from "./hosts.ts";

const MIB = 2 ** 20;
const { signal } = new AbortController();
const limit = { timeoutMs: 170_000, signal };
let hosts: Hosts;
let own: OwnEngine;
let connection: Awaited<ReturnType<typeof connectEngine>>;
let disk: Disk;

beforeAll(async () => {
  hosts = await startHosts(1);
  own = hosts.engines[0] as OwnEngine;
  connection = await connectEngine(own.host);
  disk = new Disk(connection.dataFolder, "the Docker engine");
});
afterAll(() => hosts.stop());

async function open(options: OpenImages["options"] = {}, more: Partial<OpenImages> = {}) {
  const { engine, host } = connection;
  const images = await openImages({
    ...{ engine, disk, blobs, nodeId: "n1", architecture: host.architecture },
    options: { dockerConfig: hosts.dockerConfig(), ...options },
    ...more,
  });
  onTestFinished(() => images.close());
  return images;
}

const tiny = (steps: string) => buildOf(`FROM ${TINY_IMAGE}\n${steps}\n`);
const pullOf = (reference: string): ImageSpec => ({ kind: "pull", reference });
const failureOf = (images: Images, spec: ImageSpec, options = {}) =>
  images.prepare(spec, { ...limit, ...options }).then(
    () => expect.unreachable("It was prepared."),
    (error) => error,
  );
const asked = (path: RegExp) => hosts.requests.filter((each) => path.test(each.path));

describe("eviction (row 12)", () => {
  /** Each holds a mebibyte of its own. */
  const heavy = async (mebibytes = 1) => {
    const content = randomUUID().padEnd(mebibytes * MIB);
    return buildOf("FROM scratch\nCOPY file /\n", [{ name: "file", content }]);
  };
  const ours = async () => (await namesOn(own)).filter((name) => name.startsWith("slotpool-image"));
  const cache = () => listBuildCache(connection.engine, signal);

  test("keeps to the budget by last use, across a restart, and takes only what is ours and idle", async () => {
    // Somebody else's build, whose cache nothing holds.
    const theirs = await open();
    const theirImage = await theirs.prepare(await tiny("RUN echo theirs >/theirs"), limit);
    await theirs.close();
    await own.docker("rmi", theirImage.id);
    const theirCache = (await cache()).map(({ id }) => id).sort();
    expect(theirCache.length).toBeGreaterThan(0);

    const dataDir = tempDir();
    const before = await open({}, { dataDir });
    const specs = await Promise.all([heavy(), heavy(), heavy(), heavy(), heavy()]);
    const ids: string[] = [];
    for (const spec of specs) ids.push((await before.prepare(spec, limit)).id);
    const [reused = "", pinned = "", running = "", , newest = ""] = ids;
    await failureOf(before, await tiny("RUN echo $HOME 'made by us' >/ours\nRUN exit 1"));
    for (const spec of [specs[4], specs[0]]) await before.prepare(spec as ImageSpec, limit);
    expect(before.held()[0]).toBe(imageKeyOf(specs[0] as ImageSpec));
    await before.close();
    const container = await own.docker("create", running, "nothing");

    const images = await open({ budgetBytes: 4.8 * MIB, graceMs: 0 }, { dataDir });
    const pin = images.pin(pinned);
    await expect.poll(ours).toEqual([reused, pinned, running, newest].sort());
    await expect.poll(() => images.counts().usedBytes).toBeLessThan(4.8 * MIB);
    expect(images.counts()).toMatchObject({ evictedImages: 1 });
    expect(images.held()).toHaveLength(4);
    pin[Symbol.dispose]();
    await images.close();

    await own.docker("rm", container);
    const last = await open({ budgetBytes: 1, graceMs: 0 }, { dataDir });
    const left = async () => (await cache()).filter(({ id }) => !theirCache.includes(id));
    await expect.poll(left).toEqual([]);
    expect(await cache()).toHaveLength(theirCache.length);
    expect(await namesOn(own)).toEqual([TINY_IMAGE]);
    expect(last.counts().evictedCacheRecords).toBeGreaterThan(0);
    expect(last.held()).toEqual([]);
  });

  test("a measurement waits for another that the engine is making", async () => {
    const [first, ...others] = await Promise.all(Array.from({ length: 6 }, cache));
    for (const other of others) expect(other).toHaveLength(first.length);
  });

  test("a nearly full disk takes no work, and recovers once an image is no longer needed", async () => {
    const images = await open({ graceMs: 0, budgetBytes: 2 ** 40 });
    const { id } = await images.prepare(await heavy(8), limit);
    const pin = images.pin(id);
    const filler = join(own.disk, "filler");
    onTestFinished(() => rmSync(filler));
    // The context's two copies in the cache go first, so the filler grows until they have.
    const fill = () => {
      const { bavail, bsize } = statfsSync(own.disk);
      writeFileSync(filler, Buffer.alloc(Math.max(bavail * bsize - 4 * MIB, 0)), { flag: "a" });
    };
    fill();
    await expect
      .poll(async () => (await cache()).filter((each) => !each.isHeld && each.bytes > MIB))
      .toEqual([]);
    fill();
    expect(disk.lowProblem()).toMatch(/is full/);
    expect(await failureOf(images, await heavy(), { ahead: true })).toMatchObject({ code: "busy" });
    expect(await ours()).toEqual([id]);
    pin[Symbol.dispose]();
    await expect.poll(() => disk.lowProblem()).toBeNull();
    expect(await ours()).toEqual([]);
  });
});

describe("builds", () => {
  test("eight who need one image share one build, which outlasts one of them giving up", async () => {
    const [images, gate] = [await open(), hosts.gate()];
    const spec = await tiny(gate.step);
    const impatient = new AbortController();
    const first = images.prepare(spec, { ...limit, signal: impatient.signal });
    const rest = Promise.all(Array.from({ length: 7 }, () => images.prepare(spec, limit)));
    await expect.poll(() => gate.arrivals).toBe(1);
    impatient.abort(new Error("gave up"));
    await expect(first).rejects.toThrow("gave up");
    gate.open();

    const [image] = await rest;
    expect(image).toMatchObject({ cached: false, emulated: false });
    expect(await rest).toEqual(Array(7).fill(image));
    expect(await images.prepare(spec, limit)).toEqual({ ...image, cached: true });
    expect(gate.arrivals).toBe(1);
    expect(images.counts().outcomes).toMatchObject({ built: 1, hit: 1 });
  });

  test("a failing step gives the end of its log, less the proxy's password, and is not repeated", async () => {
    const args = { HTTPS_PROXY: "http://user:pr%40xy-secret@127.0.0.1:9" };
    const withTrust = (text: string) => ({
      dockerfile: text.replace("RUN ", "RUN --mount=type=secret,id=ca "),
      secrets: { ca: "x".repeat(200).concat("a certificate\n") },
    });
    const images = await open({}, { forBuilds: () => ({ args, withTrust }) });
    const noise = "i=0; while [ $i -lt 5000 ]; do echo $i; i=$((i+1)); done";
    const spec = await tiny(`RUN ${noise}; cat /run/secrets/ca; echo é $HTTPS_PROXY; exit 3`);
    const error = await failureOf(images, spec);
    expect(error.code).toBe("image_build_failed");
    expect(error.message).toContain("exit code: 3");
    expect(error.log).toContain("xa certificate\né http://user:***@127.0.0.1:9\n");
    expect(error.log.length).toBeLessThanOrEqual(16 * 1024);
    expect(await failureOf(images, spec)).toBe(error);
  });

  test("a Dockerfile that does not parse is a failed build, and a missing context is not", async () => {
    const images = await open();
    expect(await failureOf(images, await buildOf("FORM x"))).toMatchObject({
      code: "image_build_failed",
      message: expect.stringContaining("FORM"),
    });
    const lost = { ...(await buildOf("")), context: "0".repeat(64) };
    expect(await failureOf(images, lost)).toMatchObject({ code: "not_found" });
  });

  test("a build that never ends is stopped at its limit, and not tried again at once", async () => {
    const [images, gate] = [await open(), hosts.gate()];
    const spec = await tiny(gate.step);
    const patient = new AbortController();
    const last = images.prepare(spec, { ...limit, signal: patient.signal });
    await expect.poll(() => gate.arrivals).toBe(1);
    const timedOut = await failureOf(images, spec, { timeoutMs: 1 });
    expect(timedOut).toMatchObject({ code: "stage_timeout", log: expect.stringContaining("=> ") });
    patient.abort(new Error("gave up"));
    await expect(last).rejects.toThrow("gave up");
    await expect.poll(() => gate.waiting.size).toBe(0);
    expect(await failureOf(images, spec, { timeoutMs: 1 })).toBe(timedOut);
  });

  test("work ahead of need yields to real demand, and becomes it when somebody waits", async () => {
    const images = await open();
    const [slow, early, wanted, real] = [hosts.gate(), hosts.gate(), hosts.gate(), hosts.gate()];
    const build = (gate: typeof slow) => buildOf(`FROM scratch\n${gate.step}\n`);
    const prepare = async (gate: typeof slow, ahead: boolean) =>
      images.prepare(await build(gate), { ...limit, ahead });
    const all = [prepare(real, false)];
    await expect.poll(() => real.arrivals).toBe(1);
    all.push(prepare(slow, true), prepare(wanted, true));
    wanted.open();
    await prepare(wanted, false);
    expect(slow.arrivals).toBe(0);

    real.open();
    await expect.poll(() => slow.arrivals).toBe(1);
    early.open();
    await prepare(early, false);
    slow.open();
    await Promise.all(all);
    expect(wanted.arrivals).toBe(1);
  });

  test("one build's cache mount does not reach another's", async () => {
    const images = await open();
    const mount = "RUN --mount=type=cache,target=/cache";
    await images.prepare(await tiny(`${mount} echo >/cache/poison`), limit);
    await expect(
      images.prepare(await tiny(`${mount} [ ! -e /cache/poison ]`), limit),
    ).resolves.toBeDefined();
  });
});

describe("registries", () => {
  test("eight share one pull with the operator's login, which leaves only our name", async () => {
    await hosts.publish("app:1");
    const spec = pullOf(`${REGISTRY}/app:1`);
    const refused = await failureOf(await open({ dockerConfig: tempDir() }), spec);
    expect(refused).toMatchObject({ code: "image_pull_failed" });
    expect(refused.message).toContain("docker login");

    const images = await open();
    hosts.requests.length = 0;
    const all = await Promise.all(Array.from({ length: 8 }, () => images.prepare(spec, limit)));
    expect(all).toEqual(Array(8).fill({ ...all[0], cached: false }));
    expect(await images.prepare(spec, limit)).toEqual({ ...all[0], cached: true });
    // One pull asks with HEAD, and may ask again with GET.
    expect(asked(/manifests\/1$/).length).toBeLessThanOrEqual(2);
    expect((await namesOn(own)).filter((name) => !name.startsWith("slotpool-"))).toEqual([]);
  });

  test("a base image gets its own registry's login from a helper, and another registry none", async () => {
    await hosts.publish("base:1");
    const bin = tempDir();
    const reply = JSON.stringify({ Username: LOGIN.username, Secret: LOGIN.password });
    const helper = `#!/bin/sh\ncat >>${bin}/asked; echo '${reply}'\n`;
    writeFileSync(join(bin, "docker-credential-test"), helper, { mode: 0o755 });
    vi.stubEnv("PATH", `${bin}:${process.env.PATH}`);
    onTestFinished(() => void vi.unstubAllEnvs());
    const dockerConfig = hosts.dockerConfig({ credHelpers: { [REGISTRY]: "test" } });
    const images = await open({ dockerConfig });

    await images.prepare(await buildOf(`FROM ${REGISTRY}/base:1\nENV A=1\n`), limit);
    expect(readFileSync(join(bin, "asked"), "utf8")).toContain(REGISTRY);
    const both = `FROM ${STRANGER}/base:1\nCOPY --from=${REGISTRY}/base:1 / /\n`;
    const error = await failureOf(images, await buildOf(both));
    expect(error).toMatchObject({ code: "image_pull_failed" });
    const toStranger = hosts.requests.filter(({ host }) => host === STRANGER);
    expect(toStranger.length).toBeGreaterThan(0);
    expect(toStranger.map((each) => each.authorization)).not.toContain(`Basic ${BASIC}`);
  });

  test("the engine's mirror serves pulls and base images", async () => {
    await Promise.all([hosts.publish("library/mirrored:1"), hosts.publish("library/mirrored:2")]);
    const images = await open();
    await images.prepare(pullOf("mirrored:1"), limit);
    await images.prepare(await buildOf("FROM mirrored:2\nENV A=1\n"), limit);
    expect(images.counts().outcomes).toMatchObject({ pulled: 1, built: 1 });
  });

  test("row 14: pulls back off on 429, and the failure is the infrastructure's", async () => {
    await hosts.publish("limited:1");
    const backoffMs = 20;
    const [images, reference] = [await open({ backoffMs }), `${REGISTRY}/limited:1`];
    hosts.requests.length = 0;
    hosts.limited = /limited/;
    const beganAtMs = performance.now();
    expect(await failureOf(images, pullOf(reference))).toMatchObject({ code: "image_pull_failed" });
    expect(images.counts().rateLimits).toBe(5);
    expect(performance.now() - beganAtMs).toBeGreaterThan(backoffMs * (1 + 2 + 4 + 8));

    const patient = await open({ backoffMs: 300 });
    const built = patient.prepare(await buildOf(`FROM ${reference}\nENV A=1\n`), limit);
    await expect.poll(() => patient.counts().rateLimits, { interval: 10 }).toBeGreaterThan(0);
    hosts.limited = undefined;
    expect(await built).toMatchObject({ cached: false });
  });

  test("another platform's image is emulated, and does not take the name of the operator's", async () => {
    const foreign = connection.host.architecture === "amd64" ? "arm64" : "amd64";
    await hosts.publish("both:1", foreign);
    const reference = `${REGISTRY}/both:1`;
    await own.docker("tag", TINY_IMAGE, reference);
    const images = await open();
    const before = await images.prepare(pullOf(reference), limit);
    expect(before).toMatchObject({ id: reference, cached: true, emulated: false });
    const other = await images.prepare(
      { ...pullOf(reference), platform: `linux/${foreign}` },
      limit,
    );
    expect(other).toMatchObject({ emulated: true });
    expect(await images.prepare(pullOf(reference), limit)).toEqual(before);
  });
});

test("nobody reaches an image by the start of its id, or pulls over a name of ours", async () => {
  const images = await open();
  const { id: name } = await images.prepare(await tiny("ENV SECRET=1"), limit);
  const hex = (await own.docker("inspect", "-f", "{{.Id}}", name)).slice("sha256:".length);
  for (const guess of [hex.slice(0, 6), `sha256:${hex.slice(0, 6)}`]) {
    expect(await inspectImage(connection.engine, guess, signal)).toBeUndefined();
  }
  await hosts.publish(`library/${hex.slice(0, 6)}`);
  const pulled = await images.prepare(pullOf(hex.slice(0, 6)), limit);
  expect(await own.docker("inspect", "-f", "{{.Config.Env}}", pulled.id)).not.toContain("SECRET");
  for (const reference of [name, `docker.io/library/${name}`, "slotpool-snapshot:1", "a/../b"]) {
    expect(await failureOf(images, pullOf(reference))).toMatchObject({ code: "invalid_request" });
  }
});
