import { connect } from "node:net";
import { Readable } from "node:stream";
import { BATCH_BYTES, Batches } from "@slotpool/protocol";
import type Docker from "dockerode";
import { deferred, ignore } from "../util/waits.ts";
import { ReplyReader } from "./reply-reader.ts";

/**
 * A large reply's body from a local engine, read straight into batches. The engine writes 32 KiB
 * at a time, and Node's HTTP client would allocate and copy each piece three times.
 *
 * Undefined for any other engine, and on any failure before the body: an ordinary call says why.
 */
export async function bulkGet(
  docker: Docker,
  route: string,
  signal: AbortSignal,
): Promise<Readable | undefined> {
  const { socketPath, version } = docker.modem as { socketPath?: string; version?: string };
  if (!socketPath) return undefined;
  const reply = new ReplyReader();
  const begun = deferred<Readable | undefined>();
  const body = new Readable({
    highWaterMark: BATCH_BYTES,
    read: () => socket.resume(),
    destroy(error, done) {
      batches.discard();
      socket.destroy();
      done(error);
    },
  });
  // Its reader may come later, and hears of a failure all the same.
  body.on("error", ignore);
  const batches = new Batches((batch) => body.push(batch) || socket.pause());

  function onRead(count: number, room: Uint8Array): boolean {
    try {
      batches.add(reply.read((room as Buffer).subarray(0, count)));
    } catch (error) {
      socket.destroy(error as Error);
    }
    if (reply.hasBegun) begun.resolve(body);
    if (reply.isComplete) {
      batches.flush();
      body.push(null);
      socket.destroy();
    }
    return true;
  }

  const onread = { buffer: () => batches.room(), callback: onRead };
  const socket = connect({ path: socketPath, onread, signal });
  socket.on("error", ignore).on("close", () => {
    begun.resolve(undefined);
    if (!reply.isComplete) body.destroy(socket.errored ?? new Error("the engine hung up"));
  });
  socket.write(`GET ${version ? `/${version}` : ""}${route} HTTP/1.1\r\nHost: localhost\r\n\r\n`);
  const result = await begun.promise;
  signal.throwIfAborted();
  return result;
}
