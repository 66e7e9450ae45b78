import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface TestServer {
  /** Freezes it: its connections stay open, and new ones are accepted, but nothing is answered. */
  pause(): void;
  resume(): void;
  /** Kills it, and resolves once it has exited. Stopping twice succeeds. */
  stop(): Promise<void>;
}

const PORT_ATTEMPTS = 5;

/** Gives `start` distinct free loopback ports. */
export async function onFreePorts<T>(
  count: number,
  start: (ports: number[]) => Promise<T>,
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const probes = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
    await Promise.all(probes.map((probe) => once(probe, "listening")));
    const ports = probes.map((probe) => (probe.address() as AddressInfo).port);
    await Promise.all(probes.map((probe) => once(probe.close(), "close")));
    try {
      return await start(ports);
    } catch (error) {
      // Another process can take a port between our probe and the server's bind.
      if (attempt === PORT_ATTEMPTS || !/already in use/.test(String(error))) throw error;
    }
  }
}

/** Runs a program in a folder of its own, with none of our environment, until it prints `ready`. */
export function startServer(
  program: string,
  argsFor: (folder: string) => string[],
  ready: RegExp,
): Promise<TestServer> {
  const folder = mkdtempSync(join(tmpdir(), "slotpool-server-"));
  const child = spawn(program, argsFor(folder), {
    cwd: folder,
    env: { PATH: process.env.PATH, HOME: folder, TMPDIR: folder, LC_ALL: "C" },
    stdio: ["ignore", "pipe", "pipe"],
  });
  const kill = (): void => void child.kill("SIGKILL");
  process.once("exit", kill);
  const closed = new Promise((resolve) => child.once("close", resolve)).then(() => {
    process.off("exit", kill);
    rmSync(folder, { recursive: true, force: true });
  });
  const server: TestServer = {
    pause: () => void child.kill("SIGSTOP"),
    resume: () => void child.kill("SIGCONT"),
    stop: () => {
      kill();
      return closed;
    },
  };

  return new Promise((resolve, reject) => {
    let log = "";
    const read = (chunk: Buffer): void => {
      log = log.slice(-8192) + chunk;
      if (ready.test(log)) resolve(server);
    };
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    child.once("error", (cause) => {
      reject(new Error(`Cannot run ${program}. scripts/test installs it.`, { cause }));
    });
    void closed.then(() => reject(new Error(`${program} exited before it was ready:\n${log}`)));
  });
}
