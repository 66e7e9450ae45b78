// Engines of the tests' own, and a registry with a password that each finds on its own loopback.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { join } from "node:path";
import { type OwnEngine, startOwnEngine } from "../node-manager/own-engine.ts";
import { startServer } from "../support/servers.ts";
import { tempDir } from "../support/temp.ts";

export const REGISTRY = "127.0.0.1:5000";
/** The same server under another name, for which nobody has a login. */
export const STRANGER = "127.0.0.2:5000";
/** And under a third, where it needs no password. It is the engines' mirror of Docker Hub. */
const MIRROR = "127.0.0.3:5000";
export const LOGIN = { username: "pool", password: "open-sesame-42" };
export const BASIC = Buffer.from(`${LOGIN.username}:${LOGIN.password}`).toString("base64");
const HTPASSWD = "pool:$2b$04$Ddiq5fmqAXpCn.hzrQnNseleTs8PzJZPxqUJqC4y15JrkYpNtWX2u";

const RELAY = `
const net = require("node:net");
net.createServer((near) => {
  const far = net.connect(process.argv[1]);
  for (const [from, to] of [[near, far], [far, near]]) from.on("error", () => to.destroy()).pipe(to);
}).listen(5000, () => console.log("ready"));`;

/** A build's step that waits until the test opens it, and then adds a file that is never the same. */
export interface Gate {
  step: string;
  /** How many builds have come to it, and how many of them are waiting. */
  arrivals: number;
  waiting: Set<ServerResponse>;
  open(): void;
}

export interface Hosts {
  engines: OwnEngine[];
  requests: { host: string; path: string; authorization?: string; atMs: number }[];
  /** Requests for paths that match are answered with 429. */
  limited: RegExp | undefined;
  gate(): Gate;
  /** A folder with Docker's config.json, which by default has the login. */
  dockerConfig(config?: object): string;
  /** Pushes a new image, from the first engine, which keeps no copy. */
  publish(name: string, architecture?: string): Promise<void>;
  stop(): Promise<void>;
}

export async function startHosts(count: number): Promise<Hosts> {
  const folder = mkdtempSync("/tmp/slotpool-registry-");
  const [frontSocket, registrySocket] = [join(folder, "front"), join(folder, "registry")];
  const gates = new Map<string, Gate & { isOpen: boolean }>();

  const serve = (asked: IncomingMessage, reply: ServerResponse): void => {
    const { url: path = "", method, headers } = asked;
    const { host = "", authorization } = headers;
    hosts.requests.push({ host, path, authorization, atMs: performance.now() });
    const gate = gates.get(path);
    if (gate) {
      gate.arrivals += 1;
      gate.waiting.add(reply.once("close", () => gate.waiting.delete(reply)));
      if (gate.isOpen) gate.open();
    } else if (hosts.limited?.test(path)) {
      const errors = [{ code: "TOOMANYREQUESTS", message: "Slow down." }];
      reply.writeHead(429, { "content-type": "application/json" }).end(JSON.stringify({ errors }));
    } else {
      const sent = host === MIRROR ? { ...headers, authorization: `Basic ${BASIC}` } : headers;
      const onward = request(
        { socketPath: registrySocket, path, method, headers: sent },
        (answer) => answer.pipe(reply.writeHead(answer.statusCode ?? 502, answer.headers)),
      );
      asked.pipe(onward.on("error", () => reply.destroy()));
    }
  };
  const front = createServer(serve).listen(frontSocket);

  const registryArgs = (home: string): string[] => {
    writeFileSync(join(home, "htpasswd"), HTPASSWD);
    const config = {
      version: "0.1",
      storage: { filesystem: { rootdirectory: join(home, "data") } },
      http: { net: "unix", addr: registrySocket, secret: "for-tests" },
      auth: { htpasswd: { realm: "tests", path: join(home, "htpasswd") } },
    };
    writeFileSync(join(home, "config.yml"), JSON.stringify(config));
    return ["serve", "config.yml"];
  };
  const startHost = async () => {
    const engine = await startOwnEngine({
      "registry-mirrors": [`http://${MIRROR}`],
      "insecure-registries": [REGISTRY, STRANGER, MIRROR],
    });
    await engine.inNetwork("ip", "link", "set", "lo", "up");
    const network = `--net=/proc/${engine.pid()}/ns/net`;
    const args = [network, process.execPath, "-e", RELAY, frontSocket];
    return { engine, relay: await startServer("nsenter", () => args, /ready/) };
  };
  const [registry, ...started] = await Promise.all([
    startServer("docker-registry", registryArgs, /listening on/),
    ...Array.from({ length: count }, startHost),
  ]);

  const hosts: Hosts = {
    engines: started.map(({ engine }) => engine),
    requests: [],
    limited: undefined,
    gate() {
      const path = `/gate/${randomUUID()}`;
      const gate = {
        step: `ADD http://${REGISTRY}${path} /gate`,
        arrivals: 0,
        waiting: new Set<ServerResponse>(),
        isOpen: false,
        open() {
          gate.isOpen = true;
          for (const reply of gate.waiting) reply.end(randomUUID());
        },
      };
      gates.set(path, gate);
      return gate;
    },
    dockerConfig(config = { auths: { [REGISTRY]: { auth: BASIC } } }) {
      const home = tempDir();
      writeFileSync(join(home, "config.json"), JSON.stringify(config));
      return home;
    },
    async publish(name, architecture = process.arch === "arm64" ? "arm64" : "amd64") {
      const mark = randomUUID();
      const [engine] = hosts.engines as [OwnEngine];
      const [home, full] = [hosts.dockerConfig(), `${REGISTRY}/${name}`];
      // Any tar will do, and this one's only file is empty.
      writeFileSync(join(home, mark), "");
      await engine.inNetwork("tar", "-C", home, "-cf", join(home, "tar"), mark);
      await engine.docker("import", `--platform=linux/${architecture}`, join(home, "tar"), full);
      await engine.docker("--config", home, "push", full);
      await engine.docker("rmi", full);
    },
    async stop() {
      front.closeAllConnections();
      await Promise.all([
        once(front.close(), "close"),
        registry.stop(),
        ...started.flatMap(({ engine, relay }) => [relay.stop(), engine.stop()]),
      ]);
      rmSync(folder, { recursive: true, force: true });
    },
  };
  return hosts;
}

export async function namesOn(engine: OwnEngine): Promise<string[]> {
  return (await engine.docker("images", "--format", "{{.Repository}}:{{.Tag}}")).split("\n").sort();
}
