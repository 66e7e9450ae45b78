// An engine in a namespace of its own, wired to one more that stands in for everything else. Neither
// has a route out, and this process serves every address in both.
import { execFile, spawn } from "node:child_process";
import type { Socket as UdpSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { Server } from "node:net";
import { promisify } from "node:util";
import { type OwnEngine, startOwnEngine } from "../node-manager/own-engine.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { tempDir } from "../support/temp.ts";
import { ADDRESSES, PORTS, World } from "./world.ts";

export const IMAGE = "slotpool-network-test:1";

const run = promisify(execFile);
const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };

/** What fits the engine's disk of the base image. */
const PACK_IMAGE = `
  programs=$(command -v sh bash cat chmod curl env getent hostname id kill ls mkdir mkfifo python3 rm setsid sleep stat)
  programs=$(ls -d $(echo "$programs" | grep ^/) /usr/bin/kill 2>/dev/null | sort -u)
  libraries=$(ldd $programs | grep -o '/lib[^ ]*' | sort -u)
  tar -ch --hard-dereference --exclude='config-*' --exclude=test --exclude=lib2to3 --exclude=pydoc_data \
    $programs /bin/sh /bin/bash $libraries /usr/lib/python3.* /etc/passwd /etc/nsswitch.conf /tmp 2>/dev/null`;

const HAND_OVER = `
  const [kind, address, port] = process.argv.slice(1);
  const made = kind === "tcp"
    ? require("net").createServer().listen(+port, address)
    : require("dgram").createSocket("udp4").bind(+port, address);
  made.on("listening", () => process.send("", made));`;

export interface Lab {
  engine: OwnEngine;
  world: World;
  /** The authority of the world's TLS server. */
  caFile: string;
  /** Wires the engine up again, after it has restarted in a new namespace. */
  connect(): Promise<void>;
  stop(): Promise<void>;
}

export async function startLab(): Promise<Lab> {
  const folder = tempDir();
  const outside = spawn("unshare", ["--net", "sh", "-c", "echo; read _"], { env });
  const [engine] = await Promise.all([
    startOwnEngine({ dns: [ADDRESSES.dns], ipv6: true, "fixed-cidr-v6": "2001:db8:b::/64" }),
    once(outside.stdout, "data"),
    run(
      "sh",
      [
        "-ec",
        'docker run --rm --network none "$0" bash -c "$1" >image.tar',
        BASE_IMAGE,
        PACK_IMAGE,
      ],
      { cwd: folder },
    ),
    makeCertificate(folder),
  ]);
  const world = new World({
    key: readFileSync(`${folder}/key.pem`),
    cert: readFileSync(`${folder}/ca.pem`),
  });
  const pid = outside.pid as number;
  const { host, host6, ...others } = ADDRESSES;
  await ip(pid, [
    "link set lo up",
    ...Object.values(others).map((each) => `address add ${each} dev lo`),
  ]);

  const connect = async (): Promise<void> => {
    for (const each of [pid, engine.pid()]) {
      await inside(each, "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
    }
    await inside(pid, "ip link delete wan 2>/dev/null || true");
    await ip(engine.pid(), [
      "link set lo up",
      `link add wan type veth peer wan netns ${pid}`,
      `address add ${host}/24 dev wan`,
      `address add ${host6}/64 dev wan`,
      "link set wan up",
      "route add default via 203.0.113.254",
      "route add default via 2001:db8::fe",
    ]);
    await ip(pid, [
      "address add 203.0.113.254/24 dev wan",
      "address add 2001:db8::fe/64 dev wan",
      "link set wan up",
      `route add 2001:db8:b::/64 via ${host6}`,
    ]);
    world.serveHttp(await socketIn<Server>(engine.pid(), "tcp", "::", PORTS.http));
  };
  const tcp = (port: number) => socketIn<Server>(pid, "tcp", "::", port);
  const udp = (address: string, port: number) => socketIn<UdpSocket>(pid, "udp", address, port);
  await Promise.all([
    engine.docker("import", `${folder}/image.tar`, IMAGE),
    connect(),
    tcp(PORTS.http).then((server) => world.serveHttp(server)),
    tcp(PORTS.otherHttp).then((server) => world.serveHttp(server)),
    tcp(PORTS.tls).then((server) => world.serveTls(server)),
    tcp(PORTS.proxy).then((server) => world.serveProxy(server)),
    udp(ADDRESSES.dns, 53).then((socket) => world.serveDns(socket)),
    udp(ADDRESSES.web, PORTS.echo).then((socket) => world.serveEcho(socket)),
  ]);
  return {
    engine,
    world,
    caFile: `${folder}/ca.pem`,
    connect,
    async stop() {
      world.close();
      outside.stdin.end();
      await engine.stop();
    },
  };
}

/** Runs a shell command of this machine in a process's network namespace. */
export async function inside(pid: number, command: string): Promise<string> {
  return (await run("nsenter", [`--net=/proc/${pid}/ns/net`, "sh", "-ec", command], { env }))
    .stdout;
}

function ip(pid: number, commands: string[]): Promise<string> {
  return inside(pid, `ip -batch - <<END\n${commands.join("\n")}\nEND`);
}

async function socketIn<T>(pid: number, kind: string, address: string, port: number): Promise<T> {
  const argv = [
    `--net=/proc/${pid}/ns/net`,
    process.execPath,
    "-e",
    HAND_OVER,
    kind,
    address,
    `${port}`,
  ];
  const child = spawn("nsenter", argv, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
  const [, handle] = await once(child, "message");
  child.kill();
  await once(child, "exit");
  return handle;
}

async function makeCertificate(folder: string): Promise<void> {
  const names = "DNS:allowed.test,DNS:other.test,DNS:*.wild.test";
  const key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem";
  const argv = `req -x509 ${key} -out ca.pem -subj /CN=lab -addext subjectAltName=${names}`;
  await run("openssl", argv.split(" "), { cwd: folder });
}
