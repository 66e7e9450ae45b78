import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { LocalPool, type Node, type NodeOptions, openNode } from "@slotpool/node";
import {
  type BlobSource,
  type ExecRequest,
  type ImageSpec,
  type LeaseRequest,
  outputText,
  type Sandbox,
  type SandboxSpec,
  SlotpoolError,
} from "@slotpool/protocol";
import { extract, type Header, pack } from "tar-stream";
import { expect, onTestFinished } from "vitest";
import { BASE_IMAGE, docker } from "./docker.ts";

export type Entry = Partial<Header> & { name: string; content?: string };

const stored = new Map<string, Buffer>();

export const blobs: BlobSource = {
  async open(digest) {
    const bytes = stored.get(digest);
    if (!bytes) throw new SlotpoolError("not_found", `There is no blob ${digest}.`);
    return Readable.from([bytes]);
  },
};

export function tarOf(entries: Entry[]): Readable {
  const archive = pack();
  for (const { content = "", ...header } of entries) archive.entry(header, Buffer.from(content));
  archive.finalize();
  return Readable.from(archive, { objectMode: false });
}

export async function entriesOf(archive: Readable): Promise<Entry[]> {
  const reader = extract();
  reader.end(await buffer(archive));
  const entries: Entry[] = [];
  for await (const entry of reader) {
    entries.push({ ...entry.header, content: (await buffer(Readable.from(entry))).toString() });
  }
  return entries;
}

/** A build of `dockerfile`, whose context `blobs` can open. */
export async function buildOf(
  dockerfile: string,
  files: Entry[] = [],
): Promise<Extract<ImageSpec, { kind: "build" }>> {
  const bytes = await buffer(tarOf([{ name: "Dockerfile", content: dockerfile }, ...files]));
  const context = createHash("sha256").update(bytes).digest("hex");
  stored.set(context, bytes);
  return { kind: "build", context, dockerfile: "Dockerfile" };
}

export async function containersOf(nodeId: string): Promise<string[]> {
  const ids = await docker("ps", "--all", "--quiet", "--filter", `label=slotpool.node=${nodeId}`);
  return ids.split("\n").filter(Boolean);
}

export function containerOf(sandbox: Sandbox): Promise<string> {
  return docker("ps", "--all", "--quiet", "--filter", `label=slotpool.sandbox=${sandbox.id}`);
}

export interface TestNode {
  node: Node;
  pool: LocalPool;
  start(spec?: Partial<SandboxSpec>, request?: LeaseRequest): Promise<Sandbox>;
  /** Closes the node, and fails if it left a container. */
  close(): Promise<void>;
}

export async function openTestNode(options: Partial<NodeOptions> = {}): Promise<TestNode> {
  const node = await openNode({ blobs, slots: 40, ...options });
  const pool = new LocalPool(node);
  return {
    node,
    pool,
    async start(spec = {}, request = {}) {
      const [slot] = (await pool.acquire(request)).slots;
      if (!slot) throw new Error("The lease has no slot.");
      return slot.start({ image: BASE_IMAGE, ...spec });
    },
    async close() {
      await pool.close();
      await node.close();
      expect(await containersOf(node.id)).toEqual([]);
    },
  };
}

/** A node that is closed when the current test ends. */
export async function nodeForTest(options: Partial<NodeOptions> = {}): Promise<TestNode> {
  const opened = await openTestNode(options);
  onTestFinished(opened.close);
  return opened;
}

/** Runs a command to its end, and gives its output as text. */
export async function run(
  sandbox: Sandbox,
  command: string,
  options: Partial<ExecRequest> = {},
): Promise<{ outcome: string; exitCode: number | null; stdout: string; stderr: string }> {
  const { outcome, exitCode, stdout, stderr } = await sandbox.exec({ command, ...options }).result;
  return { outcome, exitCode, stdout: outputText(stdout), stderr: outputText(stderr) };
}

/** How many processes have exactly this command line. */
export async function countOf(sandbox: Sandbox, commandLine: string): Promise<number> {
  return Number((await run(sandbox, `pgrep -cfx '${commandLine}'`)).stdout);
}
