import { randomBytes, randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { Readable } from "node:stream";
import { RemotePool, SchedulerClient } from "@slotpool/client";
import {
  type NodeManager,
  type NodeManagerOptions,
  startNodeManager,
} from "@slotpool/node-manager";
import { outputText, type Sandbox } from "@slotpool/protocol";
import { startScheduler } from "@slotpool/scheduler";
import { createLogger } from "@slotpool/service";
import { build } from "esbuild";
import { extract, type Header, pack } from "tar-stream";
import { aliases } from "../../scripts/workspace.mjs";
import { docker } from "../support/docker.ts";
import { startRedis } from "../support/redis.ts";
import { tempDir } from "../support/temp.ts";

export const API_KEY = randomBytes(16).toString("hex");
const ANY_PORT = { host: "127.0.0.1", port: 0 };
const logger = createLogger("test", "silent");

export interface Cluster {
  url: string;
  scheduler: SchedulerClient;
  pool: RemotePool;
  addNode(options?: Partial<NodeManagerOptions>): Promise<NodeManager>;
  stop(): Promise<void>;
}

/** A real scheduler and Redis, with no nodes yet. */
export async function startCluster(settings: { leaseTtlMs?: number } = {}): Promise<Cluster> {
  const redis = await startRedis();
  const shared = { listen: ANY_PORT, apiKey: API_KEY, logger };
  const daemon = await startScheduler({
    ...shared,
    ...settings,
    redisUrl: redis.url,
    dataDir: tempDir(),
  });
  const scheduler = new SchedulerClient({ url: daemon.url, apiKey: API_KEY });
  const pool = new RemotePool(scheduler);
  const nodes: NodeManager[] = [];
  return {
    url: daemon.url,
    scheduler,
    pool,
    async addNode(options): Promise<NodeManager> {
      const defaults = { ...shared, schedulerUrl: daemon.url, slots: 4 };
      const node = await startNodeManager({ ...defaults, ...options });
      nodes.push(node);
      return node;
    },
    async stop(): Promise<void> {
      await pool.close();
      await Promise.all(nodes.map((node) => node.close()));
      await daemon.close();
      await redis.stop();
    },
  };
}

/** The ids of the containers that carry a label, such as `slotpool.lease=ID`. */
export async function containers(label: string): Promise<string[]> {
  return (await docker("ps", "-aq", "--filter", `label=${label}`)).split("\n").filter(Boolean);
}

export async function stdoutOf(sandbox: Sandbox, command: string): Promise<string> {
  return outputText((await sandbox.exec({ command }).result).stdout);
}

/** Builds a program that may import our packages, and returns its path for the caller to remove. */
export async function bundle(contents: string): Promise<string> {
  // In the checkout, so that it finds the installed packages.
  const outfile = resolve(`.cache/holder-${randomUUID()}.mjs`);
  await build({
    stdin: { contents, resolveDir: "." },
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    target: "node20",
    packages: "external",
    alias: aliases,
  });
  return outfile;
}

export type Entry = Partial<Header> & { name: string; content?: Buffer | string };

export function tarOf(...entries: Entry[]): Readable {
  const archive = pack();
  for (const { content = "", ...header } of entries) archive.entry(header, content);
  archive.finalize();
  return Readable.from(archive, { objectMode: false });
}

export async function entriesOf(archive: Readable): Promise<Entry[]> {
  const entries: Entry[] = [];
  const unpacked = extract();
  archive.on("error", (error) => unpacked.destroy(error)).pipe(unpacked);
  for await (const entry of unpacked) {
    const chunks: Buffer[] = [];
    for await (const chunk of entry) chunks.push(chunk);
    entries.push({ ...entry.header, content: Buffer.concat(chunks) });
  }
  return entries;
}
