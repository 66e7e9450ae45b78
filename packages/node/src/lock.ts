import { createHash } from "node:crypto";
import { once } from "node:events";
import { realpath, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { SlotpoolError } from "@slotpool/protocol";

/** macOS allows a socket's path 103 bytes. */
const MAX_SOCKET_PATH_BYTES = 100;

/**
 * Keeps a second process out of a folder, and returns what lets it in again. The lock is a listening
 * socket, which the kernel gives up for a process that is killed, whatever becomes of its pid.
 */
export async function lockFolder(
  folder: string,
  lock: { name: string; refusal: string },
): Promise<() => void> {
  const path = socketPathFor(join(await realpath(folder), lock.name));
  const server = createServer((socket) => socket.destroy()).unref();
  const listen = (): Promise<unknown> => once(server.listen(path), "listening");
  try {
    await listen();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    if (await isListening(path)) throw new SlotpoolError("conflict", lock.refusal);
    await rm(path, { force: true });
    await listen();
  }
  return () => void server.close();
}

function socketPathFor(inside: string): string {
  if (Buffer.byteLength(inside) <= MAX_SOCKET_PATH_BYTES) return inside;
  // Not `os.tmpdir()`, on which two processes may disagree.
  return `/tmp/slotpool-${createHash("sha256").update(inside).digest("hex").slice(0, 32)}.lock`;
}

async function isListening(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "");
  } finally {
    socket.destroy();
  }
}
