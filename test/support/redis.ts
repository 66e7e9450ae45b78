import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";

export interface TestRedis {
  url: string;
  /** Resolves once the server has exited. Stopping twice succeeds. */
  stop(): Promise<void>;
}

const PORT_ATTEMPTS = 5;

/** A real redis-server on a free loopback port, which keeps nothing on disk. */
export async function startRedis(): Promise<TestRedis> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await startOn(await freePort());
    } catch (error) {
      // Another process can take the port between our probe and Redis's bind.
      if (attempt === PORT_ATTEMPTS || !/already in use/.test(String(error))) throw error;
    }
  }
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

function startOn(port: number): Promise<TestRedis> {
  const child = spawn("redis-server", ["--bind", "127.0.0.1", "--port", `${port}`, "--save", ""], {
    cwd: tmpdir(),
    env: { ...process.env, LC_ALL: "C" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const kill = (): void => void child.kill("SIGKILL");
  process.once("exit", kill);
  const closed = new Promise((resolve) => child.once("close", resolve));
  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await closed;
  };

  return new Promise((resolve, reject) => {
    let log = "";
    child.stdout.on("data", (chunk) => {
      log = (log + chunk).slice(-8192);
      if (log.includes("Ready to accept")) resolve({ url: `redis://127.0.0.1:${port}`, stop });
    });
    child.once("error", (cause) => {
      reject(new Error("Cannot run redis-server. scripts/test installs it.", { cause }));
    });
    child.once("close", () => {
      process.off("exit", kill);
      reject(new Error(`redis-server exited before it was ready:\n${log}`));
    });
  });
}
