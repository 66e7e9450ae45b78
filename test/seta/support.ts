import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gunzipSync, gzipSync } from "node:zlib";
import { type NodeManagerOptions, startNodeManager } from "@slotpool/node-manager";
import { type SchedulerOptions, startScheduler } from "@slotpool/scheduler";
import { createLogger } from "@slotpool/service";
import { expect, onTestFinished } from "vitest";
import { BASE_IMAGE } from "../support/docker.ts";
import { containersOf, type Entry, entriesOf, tarOf } from "../support/node.ts";
import { startRedis } from "../support/redis.ts";
import { tempDir, writeTree } from "../support/temp.ts";

export const KEY = "the-pool-key";
export const logger = createLogger("test", "silent");
export const DOCKERFILE = `FROM ${BASE_IMAGE}\n`;
const ANY_PORT = { host: "127.0.0.1", port: 0 };

export const hex = (digits: number): string => randomBytes(digits / 2).toString("hex");

// biome-ignore lint/suspicious/noExplicitAny: each test states the shape that it expects
export type Reply = { status: number; body: any };

async function replyOf(response: Response): Promise<Reply> {
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  return { status: response.status, body: await (isJson ? response.json() : response.text()) };
}

/** Calls as SETA's client does: once, and with a key only if it is given one. */
export class Api {
  readonly headers: Record<string, string>;

  constructor(
    readonly url: string,
    key?: string,
  ) {
    this.headers = key === undefined ? {} : { "X-API-Key": key };
  }

  async get(path: string): Promise<Reply> {
    return replyOf(await fetch(this.url + path, { headers: this.headers }));
  }

  /** A string is sent as it is. */
  async post(path: string, json?: unknown, signal?: AbortSignal): Promise<Reply> {
    const body = typeof json === "string" ? json : JSON.stringify(json);
    const headers = { ...this.headers, ...(body && { "content-type": "application/json" }) };
    return replyOf(await fetch(this.url + path, { method: "POST", headers, body, signal }));
  }
}

export class SchedulerApi extends Api {
  allocate(task_id: string, n_slots: number, signal?: AbortSignal): Promise<Reply> {
    return this.post("/allocate_group", { task_id, n_slots }, signal);
  }

  async release(task_id: string): Promise<number> {
    return (await this.post("/release_group", { task_id })).body.released_slots;
  }

  async freeSlots(): Promise<number[]> {
    const { nodes } = (await this.get("/status")).body;
    return nodes.map((node: { free_slots: number }) => node.free_slots);
  }
}

export class NodeApi extends Api {
  /** Polls until the job has finished. */
  async build(task_name: string): Promise<Reply["body"]> {
    const { job_id } = (await this.post("/build", { task_name })).body;
    const job = async (): Promise<Reply["body"]> => (await this.get(`/build/${job_id}`)).body;
    await expect.poll(async () => (await job()).status).not.toBe("running");
    return job();
  }

  async up(session_id: string, task_name: string, env_vars?: object): Promise<Reply["body"]> {
    return (await this.post("/compose/up", { session_id, task_name, env_vars })).body;
  }

  /** Starts a session, and gives its id. */
  async started(task: string, env_vars?: object): Promise<string> {
    const sessionId = `${task}_t0_${hex(6)}`;
    expect(await this.up(sessionId, task, env_vars)).toMatchObject({ success: true });
    return sessionId;
  }

  down(session_id: string): Promise<Reply> {
    return this.post("/compose/down", { session_id, delete: true });
  }

  exec(session_id: string, command: string, more = {}, signal?: AbortSignal): Promise<Reply> {
    const unused = { cwd: null, env: null, timeout_sec: null, request_id: null };
    return this.post("/exec", { session_id, command, ...unused, ...more }, signal);
  }

  async stdout(sessionId: string, command: string, more = {}): Promise<string> {
    return (await this.exec(sessionId, command, more)).body.stdout;
  }

  async upload(fields: Record<string, string>, archive?: Entry[] | Buffer): Promise<Reply> {
    const body = new FormData();
    if (archive) {
      const bytes = Array.isArray(archive) ? gzipSync(await buffer(tarOf(archive))) : archive;
      body.set("content_tar", new Blob([new Uint8Array(bytes)]), "content.tar.gz");
    }
    for (const [name, value] of Object.entries(fields)) body.set(name, value);
    const { headers } = this;
    return replyOf(await fetch(`${this.url}/upload`, { method: "POST", headers, body }));
  }

  /** The archive's files by name. */
  async download(sessionId: string, path?: string): Promise<Record<string, string | undefined>> {
    const query = path === undefined ? "" : `?source_path=${encodeURIComponent(path)}`;
    const { headers } = this;
    const response = await fetch(`${this.url}/download/${sessionId}${query}`, { headers });
    expect(response.headers.get("content-type")).toBe("application/octet-stream");
    expect(response.headers.get("content-disposition")).toBe(
      "attachment; filename=download.tar.gz",
    );
    const entries = await entriesOf(Readable.from([gunzipSync(await response.arrayBuffer())]));
    return Object.fromEntries(entries.map(({ name, content }) => [name, content]));
  }
}

/** A root with the dataset `tasks`, whose tasks `alpha` and `beta` have an environment/ alone. */
export function datasetRoot(files: Record<string, string> = {}): string {
  const root = tempDir();
  const plain = {
    "alpha/environment/Dockerfile": DOCKERFILE,
    "beta/environment/Dockerfile": DOCKERFILE,
  };
  writeTree(join(root, "tasks"), { ...plain, ...files });
  return root;
}

/** An HTTP server on loopback, closed after the test. */
export async function serve(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

type Closable = { close(): Promise<void> };

/** Real daemons in this process, on a Redis of their own. */
export class Pool {
  readonly #dataDir = tempDir();
  readonly #undo: (() => Promise<void>)[] = [];

  private constructor(readonly redisUrl: string) {}

  static async start(): Promise<Pool> {
    const redis = await startRedis();
    const pool = new Pool(redis.url);
    pool.#undo.push(redis.stop);
    return pool;
  }

  static async forTest(): Promise<Pool> {
    const pool = await Pool.start();
    onTestFinished(() => pool.stop());
    return pool;
  }

  async addScheduler(options: Partial<SchedulerOptions> = {}): Promise<SchedulerApi & Closable> {
    const { url, close } = await startScheduler({
      listen: ANY_PORT,
      redisUrl: this.redisUrl,
      dataDir: this.#dataDir,
      apiKey: KEY,
      logger,
      ...options,
      seta: { allocateWaitMs: 0, ...options.seta },
    });
    this.#undo.push(close);
    return Object.assign(new SchedulerApi(url), { close });
  }

  async addNode(
    schedulerUrl: string,
    options: Partial<NodeManagerOptions> = {},
  ): Promise<NodeApi & Closable & { nodeId: string }> {
    const { url, nodeId, close } = await startNodeManager({
      listen: ANY_PORT,
      schedulerUrl,
      apiKey: KEY,
      logger,
      slots: 4,
      ...options,
      seta: { datasetRoot: datasetRoot(), ...options.seta },
    });
    this.#undo.push(async () => {
      await close();
      expect(await containersOf(nodeId)).toEqual([]);
    });
    return Object.assign(new NodeApi(url, options.apiKey ?? KEY), { nodeId, close });
  }

  /** Fails if a container is left. */
  async stop(): Promise<void> {
    for (const undo of this.#undo.reverse()) await undo();
  }
}
