import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect, onTestFinished, vi } from "vitest";
import { spawnSlotpool } from "../support/cli.ts";
import { tempDir } from "../support/temp.ts";
import { API_KEY, type Cluster } from "./cluster.ts";

export interface NodeProcess {
  /** Starts it again, on the same port and data folder. */
  start(...flags: string[]): Promise<void>;
  signal(name: NodeJS.Signals): void;
  /** Waits for its exit, and returns its exit code and log. */
  exited(): Promise<{ code: number | null; log: string }>;
  kill(): Promise<void>;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** `slotpool node` as a process of its own, which removes its sandboxes when the test ends. */
export async function nodeProcess(cluster: Cluster, ...firstFlags: string[]): Promise<NodeProcess> {
  const place = ["--listen", `127.0.0.1:${await freePort()}`, "--data-dir", tempDir()];
  const env = { SLOTPOOL_API_KEY: API_KEY, SLOTPOOL_SLOTS: "4" };
  let running: ReturnType<typeof spawnSlotpool>;
  const hasExited = (): boolean => (running.child.exitCode ?? running.child.signalCode) !== null;
  const node: NodeProcess = {
    async start(...flags) {
      running = spawnSlotpool(["node", "--scheduler", cluster.url, ...place, ...flags], { env });
      await vi.waitUntil(
        () => hasExited() || running.output().includes("joined the pool"),
        120_000,
      );
      expect(running.output()).toContain("joined the pool");
    },
    signal: (name) => void running.child.kill(name),
    exited: async () => ({ code: (await running.done).code, log: running.output() }),
    async kill() {
      node.signal("SIGKILL");
      await running.done;
    },
  };
  await node.start(...firstFlags);
  onTestFinished(async () => {
    if (hasExited()) await node.start();
    node.signal("SIGCONT");
    node.signal("SIGINT");
    await running.done;
  });
  return node;
}
