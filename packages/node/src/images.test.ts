import { randomUUID } from "node:crypto";
import type { ImageSpec, Slot } from "@slotpool/protocol";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { BASE_IMAGE, docker } from "../../../test/support/docker.ts";
import {
  blobs,
  buildOf,
  containerOf,
  type Entry,
  openTestNode,
  run,
  type TestNode,
} from "../../../test/support/node.ts";
import { hashOf } from "./images.ts";

/**
 * Serves one tiny image as `present`, answers 429 for `limited` and 404 for the rest, and logs each
 * request. It keeps a build's step that asks for /step/… waiting, and logs when that goes away.
 * A request for /open lets /step/shared finish.
 */
const SERVER = `
import gzip, hashlib, http.server, json, select, sys, threading
digest = lambda data: "sha256:" + hashlib.sha256(data).hexdigest()
tar = bytes(10240)
layer = gzip.compress(tar)
config = json.dumps({"os": "linux", "architecture": sys.argv[1], "author": sys.argv[2], "config": {},
    "rootfs": {"type": "layers", "diff_ids": [digest(tar)]}}).encode()
part = lambda kind, data: {"mediaType": "application/vnd.docker." + kind, "size": len(data), "digest": digest(data)}
kind = "application/vnd.docker.distribution.manifest.v2+json"
manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": part("container.image.v1+json", config),
    "layers": [part("image.rootfs.diff.tar.gzip", layer)]}).encode()
files = {"": b"{}", "latest": manifest, **{digest(data): data for data in (manifest, config, layer)}}
opened = threading.Event()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("asked", self.path, flush=True)
        if self.path == "/open": opened.set()
        while self.path.startswith("/step") and not (opened.is_set() and self.path == "/step/shared"):
            if select.select([self.connection], [], [], 0.1)[0]: return print("left", self.path, flush=True)
        known = self.path == "/v2/" or self.path.startswith("/v2/present/")
        body = files[self.path.split("/")[-1]] if known else b"{}"
        self.send_response(429 if "limited" in self.path else 404 if "missing" in self.path else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.send_header("Docker-Content-Digest", digest(body))
        self.end_headers()
        if self.command == "GET": self.wfile.write(body)
    do_HEAD = do_GET
    def log_message(self, *args): pass
server = http.server.ThreadingHTTPServer(("", 5000), Handler)
print("ready", flush=True)
server.serve_forever()`;

const limit = { timeoutMs: 170_000 };
const made: string[] = [];
const opened: string[] = [];
let host: TestNode;
let slot: Slot;
let server: { id: string; registry: string; url: string };

const timesLogged = async (line: string): Promise<number> =>
  (await docker("logs", server.id)).split("\n").filter((each) => each.startsWith(line)).length;

/** A build that no earlier run has cached. */
async function uniqueBuild(steps: string, ...files: Entry[]): Promise<ImageSpec> {
  const spec = await buildOf(`FROM ${BASE_IMAGE}\nENV UNIQUE=${randomUUID()}\n${steps}\n`, files);
  made.push(`slotpool-image:${hashOf(spec)}`);
  return spec;
}

beforeAll(async () => {
  host = await openTestNode({
    blobs: {
      open(digest) {
        opened.push(digest);
        return blobs.open(digest);
      },
    },
  });
  slot = (await host.pool.acquire({})).slots[0] as Slot;
  const { architecture } = host.node.state().capacity;
  const command = ["python3", "-c", SERVER, architecture, randomUUID()];
  const id = await docker(
    "run",
    "--detach",
    "--publish",
    "127.0.0.1::5000",
    BASE_IMAGE,
    ...command,
  );
  const ip = await docker("inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", id);
  server = { id, registry: await docker("port", id, "5000"), url: `http://${ip}:5000` };
  await vi.waitUntil(() => timesLogged("ready"), { timeout: 60_000, interval: 100 });
});

afterAll(async () => {
  await host.close();
  await docker("rm", "--force", server.id);
  if (made.length > 0) await docker("rmi", "--force", ...made);
});

test("eight who need one image share one build, which outlasts one of them giving up", async () => {
  const spec = await uniqueBuild(`RUN curl -sS ${server.url}/step/shared`);
  const impatient = new AbortController();
  const first = slot.prepareImage(spec, { ...limit, signal: impatient.signal });
  const rest = Promise.all(Array.from({ length: 7 }, () => slot.prepareImage(spec, limit)));
  await expect.poll(() => timesLogged("asked /step/shared")).toBe(1);
  impatient.abort(new Error("gave up"));
  await expect(first).rejects.toThrow("gave up");
  await docker("exec", server.id, "curl", "-sS", "http://127.0.0.1:5000/open");

  const id = `slotpool-image:${hashOf(spec)}`;
  expect(await rest).toEqual(Array(7).fill({ id, cached: false }));
  expect(await slot.prepareImage(spec, limit)).toEqual({ id, cached: true });
  expect(opened.filter((digest) => "context" in spec && digest === spec.context)).toHaveLength(1);
});

test("a sandbox keeps its image's user, folder, variables and entrypoint, and leaves no volume", async () => {
  const steps = [
    "ARG GREETING",
    "COPY --chmod=755 entry.sh /entry.sh",
    "ENV SAID=$GREETING",
    "VOLUME /data",
    "WORKDIR /srv/app",
    "USER nobody",
    'ENTRYPOINT ["/entry.sh"]',
  ];
  const entry = { name: "entry.sh", content: '#!/bin/sh\ntouch /logs/agent/entered\nexec "$@"\n' };
  const spec = { ...(await uniqueBuild(steps.join("\n"), entry)), args: { GREETING: "hello" } };
  const { id } = await slot.prepareImage(spec, limit);
  made.push(id);
  const sandbox = await slot.start({ image: id });
  expect(sandbox.workdir).toBe("/srv/app");
  await expect
    .poll(async () => (await run(sandbox, "echo $(id -un) $PWD $SAID $(ls /logs/agent)")).stdout)
    .toBe("nobody /srv/app hello entered\n");
  await run(sandbox, "pkill -9 sleep; pkill -f sh");
  expect((await run(sandbox, "sleep 600", { timeoutMs: 100 })).outcome).toBe("timed_out");

  const container = await containerOf(sandbox);
  const volume = await docker("inspect", "-f", "{{(index .Mounts 0).Name}}", container);
  await sandbox.stop();
  await expect.poll(() => docker("volume", "ls", "--quiet")).not.toContain(volume);
});

test("a failing step gives the end of its log, and is not repeated for the next to ask", async () => {
  const spec = await uniqueBuild(
    `RUN curl -s ${server.url}/failing; seq 9000; echo é$((6*7)); exit 3`,
  );
  for (let turn = 0; turn < 2; turn++) {
    const error = await slot.prepareImage(spec, limit).catch((failure) => failure);
    expect(error).toMatchObject({
      code: "image_build_failed",
      message: expect.stringContaining("exit code: 3"),
    });
    expect(error.log).toContain("9000\né42\n");
    expect(error.log.length).toBeLessThanOrEqual(16 * 1024);
  }
  expect(await timesLogged("asked /failing")).toBe(1);
});

test("a Dockerfile that does not parse is a failed build, and a missing context is not", async () => {
  await expect(slot.prepareImage(await buildOf("FORM x"), limit)).rejects.toMatchObject({
    code: "image_build_failed",
    message: expect.stringContaining("FORM"),
  });
  const lost = { ...(await buildOf("")), context: "0".repeat(64) };
  await expect(slot.prepareImage(lost, limit)).rejects.toMatchObject({ code: "not_found" });
});

test("a build that never ends is stopped at its limit, and not tried again at once", async () => {
  const spec = await uniqueBuild(`RUN curl -sS ${server.url}/step/endless`);
  const patient = new AbortController();
  const last = slot.prepareImage(spec, { ...limit, signal: patient.signal });
  await expect.poll(() => timesLogged("asked /step/endless")).toBe(1);
  const timedOut = { code: "stage_timeout", log: expect.stringContaining("/step/endless") };
  await expect(slot.prepareImage(spec, { timeoutMs: 1 })).rejects.toMatchObject(timedOut);

  patient.abort(new Error("gave up"));
  await expect(last).rejects.toThrow("gave up");
  await expect.poll(() => timesLogged("left /step/endless")).toBe(1);
  await expect(slot.prepareImage(spec, { timeoutMs: 1 })).rejects.toMatchObject(timedOut);
  expect(opened.filter((digest) => "context" in spec && digest === spec.context)).toHaveLength(1);
});

test("eight who need one image share one pull, and an image that is there is not pulled", async () => {
  const reference = `${server.registry}/present`;
  made.push(reference);
  const prepare = (): Promise<unknown> => slot.prepareImage({ kind: "pull", reference }, limit);
  const images = await Promise.all(Array.from({ length: 8 }, prepare));
  expect(images).toEqual(Array(8).fill({ id: reference, cached: false }));
  const asked = await timesLogged("asked /v2/present/manifests/latest");
  // One pull asks with HEAD, and may ask again with GET.
  expect(asked).toBeLessThanOrEqual(2);
  expect(await prepare()).toEqual({ id: reference, cached: true });
  expect(await timesLogged("asked /v2/present/manifests/latest")).toBe(asked);
});

test.each(["missing", "limited"])("a %s image, or base image, is a failed pull", async (name) => {
  const reference = `${server.registry}/${name}:1`;
  const failed = { code: "image_pull_failed" };
  await expect(slot.prepareImage({ kind: "pull", reference }, limit)).rejects.toMatchObject(failed);
  const build = await buildOf(`FROM ${reference}\nRUN true\n`);
  await expect(slot.prepareImage(build, limit)).rejects.toMatchObject(failed);
});

test("a name that no image can have is refused", async () => {
  await expect(
    slot.prepareImage({ kind: "pull", reference: "a/../b" }, limit),
  ).rejects.toMatchObject({
    code: "invalid_request",
  });
});

test("an image's name depends on every part of its build, but not on the order of arguments", async () => {
  const base = { ...(await buildOf("")), args: { A: "1", B: "2" } };
  expect(hashOf({ ...base, args: { B: "2", A: "1" } })).toBe(hashOf(base));
  const changes = [{}, { args: {} }, { target: "x" }, { platform: "x" }, { dockerfile: "x" }];
  expect(new Set(changes.map((change) => hashOf({ ...base, ...change }))).size).toBe(5);
});
