import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { promisify } from "node:util";
import { vi } from "vitest";

/** A shell and four programs of this machine, which is all that fits the engine's disk. */
export const TINY_IMAGE = "slotpool-tiny:1";
const PACK_IMAGE = `
  mkdir -p tree/bin
  for name in sh cat setsid sleep fallocate; do
    cp "$(command -v $name)" tree/bin
    cp --parents $(ldd tree/bin/$name | grep -o '/[^ ]*') tree
  done
  tar -C tree -cf image.tar .`;

const run = promisify(execFile);

export interface OwnEngine {
  host: string;
  /** A small disk, which holds the engine's data. */
  disk: string;
  /** Another, for a node's journal. */
  spareDisk: string;
  docker(...args: string[]): Promise<string>;
  /** Runs a program in the engine's network namespace. */
  inNetwork(...argv: string[]): Promise<unknown>;
  pid(): number;
  signal(name: NodeJS.Signals): void;
  restart(signal: NodeJS.Signals): Promise<void>;
  stop(): Promise<void>;
}

/**
 * A Docker engine that a test may break, in a network namespace of its own. It takes Linux and root.
 * With `xfsOptions`, its disk is XFS, mounted with those. That takes xfsprogs.
 */
export async function startOwnEngine(config: object = {}, xfsOptions?: string): Promise<OwnEngine> {
  if (process.platform !== "linux" || process.getuid?.() !== 0) {
    throw new Error("This test starts a Docker engine of its own, so it needs root on Linux.");
  }
  // Not the usual folder for tests, whose path may be too long for a socket.
  const folder = mkdtempSync("/tmp/slotpool-engine-");
  const name = basename(folder);
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const [host, disk, spareDisk] = [`unix://${folder}/sock`, `${folder}/disk`, `${folder}/spare`];
  for (const path of [disk, spareDisk]) {
    mkdirSync(path);
    if (path === disk && xfsOptions) {
      await run("mkfs.xfs", ["-d", `file,name=${folder}/xfs,size=320m`], { env });
      await run("mount", ["-o", `loop,${xfsOptions}`, `${folder}/xfs`, path]);
    } else {
      await run("mount", ["-t", "tmpfs", "-o", `size=${path === disk ? 128 : 1}m`, name, path]);
    }
  }
  writeFileSync(`${folder}/daemon.json`, JSON.stringify(config));
  const flags = Object.entries({
    host,
    "config-file": `${folder}/daemon.json`,
    pidfile: `${folder}/pid`,
    "data-root": `${disk}/data`,
    "exec-root": `${folder}/exec`,
    "exec-opt": "native.cgroupdriver=cgroupfs",
    "cgroup-parent": "slotpool-test-engine",
    "containerd-namespace": name,
    "shutdown-timeout": 1,
  }).map(([flag, value]) => `--${flag}=${value}`);

  let daemon: ChildProcess;
  let exited: Promise<unknown>;
  const docker = async (...args: string[]): Promise<string> =>
    (await run("docker", ["--host", host, ...args], { env })).stdout.trim();
  const start = async (): Promise<void> => {
    for (const stale of ["pid", "exec/containerd/containerd.pid"])
      rmSync(`${folder}/${stale}`, { force: true });
    let log = "";
    daemon = spawn("unshare", ["--net", "dockerd", ...flags], {
      env,
      stdio: ["ignore", "ignore", "pipe"],
    });
    daemon.stderr?.on("data", (chunk) => {
      log = (log + chunk).slice(-2000);
    });
    exited = once(daemon, "exit");
    const hasSettled = async (): Promise<unknown> =>
      daemon.exitCode !== null || docker("version").catch(() => false);
    await vi.waitUntil(hasSettled, { timeout: 120_000, interval: 200 });
    if (daemon.exitCode !== null) throw new Error(`The test's engine did not start: ${log}`);
  };
  const end = async (signal: NodeJS.Signals): Promise<void> => {
    daemon.kill("SIGCONT");
    daemon.kill(signal);
    await exited;
  };
  await Promise.all([start(), run("sh", ["-ec", PACK_IMAGE], { cwd: folder })]);
  await docker("import", `${folder}/image.tar`, TINY_IMAGE);
  return {
    host,
    disk,
    spareDisk,
    docker,
    inNetwork: (...argv) => run("nsenter", [`--net=/proc/${daemon.pid}/ns/net`, ...argv], { env }),
    pid: () => daemon.pid as number,
    signal: (signal) => void daemon.kill(signal),
    restart: (signal) => end(signal).then(start),
    async stop() {
      await end("SIGTERM");
      for (const path of [`${folder}/exec/netns/default`, disk, spareDisk]) {
        await run("umount", ["--lazy", path]).catch(() => {});
      }
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
