import { randomUUID } from "node:crypto";
import { pipeline, type Readable } from "node:stream";
import {
  type ArchiveSource,
  Done,
  messageOf,
  SlotpoolError,
  transferHop,
} from "@slotpool/protocol";
import { type Call, callStream, callVoid } from "../http.ts";
import type { SandboxLink } from "./sandbox-link.ts";
import { follow } from "./signals.ts";

// Bytes cannot carry keep-alive lines, and a sandbox can stall its own files, so silence proves
// nothing here. The watch on the sandbox notices a dead node, and TCP keep-alive a dead connection.
const NO_TIMEOUT = 0;

export async function upload(
  sandbox: SandboxLink,
  folder: string,
  archive: ArchiveSource,
  callerSignal?: AbortSignal,
): Promise<void> {
  const { node } = sandbox;
  const call: Call = {
    method: "PUT",
    path: `${sandbox.path}/uploads/${randomUUID()}`,
    query: { folder },
    stream: async () => pipeline(await archive(), transferHop(), () => {}),
    timeoutMs: NO_TIMEOUT,
  };
  await sandbox.run(callerSignal, (signal) =>
    node.persist(signal, () => callVoid(node.peer, { ...call, signal })),
  );
}

export async function download(
  sandbox: SandboxLink,
  { path, service }: { path: string; service: string | undefined },
  callerSignal?: AbortSignal,
): Promise<Readable> {
  const { node } = sandbox;
  const downloadId = randomUUID();
  // The transfer outlives this call, so it has a scope of its own.
  const transfer = follow([callerSignal, sandbox.signal]);
  const archive = transferHop().on("error", () => {});
  archive.once("close", () => {
    transfer[Symbol.dispose]();
    transfer.abort();
  });
  const call: Call = {
    method: "GET",
    path: `${sandbox.path}/files`,
    query: { path, service, downloadId },
    signal: transfer.signal,
    timeoutMs: NO_TIMEOUT,
  };

  try {
    const body = await sandbox.run(callerSignal, (signal) =>
      node.persist(signal, () => callStream(node.peer, call)),
    );
    body.once("error", (error) => {
      const question = { method: "GET", path: `/downloads/${downloadId}` } as const;
      // The node can only hang up on a reply that has begun. If it did, the answer is its reason.
      sandbox.ask({ ...question, signal: transfer.signal }, Done).then(
        () => archive.destroy(connectionCut(sandbox, path, error)),
        (reason: Error) => archive.destroy(reason),
      );
    });
    return body.pipe(archive);
  } catch (error) {
    archive.destroy();
    throw error;
  }
}

function connectionCut({ node: { peer } }: SandboxLink, path: string, cause: Error): Error {
  return new SlotpoolError(
    "node_lost",
    `The connection to ${peer.name} at ${peer.url} broke during the download of ${path} ` +
      `(${messageOf(cause)}).`,
    { cause },
  );
}
