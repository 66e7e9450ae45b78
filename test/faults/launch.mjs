// Runs main.ts in network, mount and process namespaces of its own. Whatever it starts or mounts
// ends with it, however it ends, and its firewall rules and routes are not the machine's.
import { spawn, spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { aliases, root } from "../../scripts/workspace.mjs";

/** Debian's package for each program. */
const PROGRAMS = {
  dockerd: "docker.io",
  docker: "docker.io",
  ip: "iproute2",
  iptables: "iptables",
  nft: "nftables",
  nsenter: "util-linux",
  unshare: "util-linux",
  "redis-server": "redis-server",
};

// Nothing else is passed on, so no key or engine in the environment reaches the cluster.
const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };

function refuse(reason) {
  console.error(`error: The fault suite ${reason}`);
  process.exit(2);
}

if (process.platform !== "linux" || process.getuid() !== 0) {
  refuse("makes namespaces and runs Docker engines in them. Run it as root on Linux.");
}
for (const [program, aptPackage] of Object.entries(PROGRAMS)) {
  if (spawnSync("sh", ["-c", `command -v ${program}`], { env }).status !== 0) {
    refuse(`needs ${program}. Run: apt-get install ${aptPackage}`);
  }
}

const name = `slotpool-faults-${randomBytes(4).toString("hex")}`;
// In the checkout, where it finds the packages.
const driver = join(root, ".cache", `${name}.mjs`);
await build({
  entryPoints: [join(root, "test/faults/main.ts")],
  outfile: driver,
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20",
  packages: "external",
  alias: aliases,
  loader: { ".lua": "text", ".sh": "text" },
});

// A shell is process 1, since it reaps orphans and Node does not. The driver stops when its input
// closes, which also covers a SIGKILL of this process.
const namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"];
const command = ["bash", "--norc", "-c", '"$@"; exit', name, process.execPath, driver];
const child = spawn("unshare", [...namespaces, ...command, ...process.argv.slice(2)], {
  env: { ...env, FAULTS_NAME: name, FAULTS_ROOT: root },
  stdio: ["pipe", "inherit", "inherit"],
  detached: true,
});
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => child.stdin.end());
const [code] = await once(child, "exit");

// Only the containers' control groups, now empty, outlive the namespaces.
spawnSync("find", ["/sys/fs/cgroup", "-depth", "-type", "d", "-path", `*/${name}*`, "-delete"]);
rmSync(driver);
process.exit(code ?? 1);
