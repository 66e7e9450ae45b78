import { randomUUID } from "node:crypto";
import { createServer, type ServerHttp2Stream } from "node:http2";
import type { Duplex } from "node:stream";
import { ignore } from "../../util/waits.ts";
import type { Engine } from "../engine.ts";
import { fieldsOf, messageOfTexts } from "./protobuf.ts";
import { dial } from "./requests.ts";

const STATUS = { ok: 0, unknown: 2, notFound: 5, unimplemented: 12 };
/** gRPC puts a flag and a length before each message. */
const FRAME_BYTES = 5;
const SERVING = Buffer.from([8, 1]);

export interface SessionServices {
  /** The user and the secret for one registry. With no user, the secret is an identity token. */
  loginFor(host: string): Promise<[user: string, secret: string] | undefined>;
  /** For `RUN --mount=type=secret`, by id. */
  secrets: Record<string, string>;
}

/** Takes the request's first field. Undefined is "not found". */
type Method = (subject: string) => Promise<Buffer | undefined>;

/**
 * Opens the connection over which BuildKit calls its client back, by gRPC. dockerode's session
 * gives one password to every registry that asks, and a Dockerfile can name any.
 */
export async function openSession(
  engine: Engine,
  { loginFor, secrets }: SessionServices,
  signal: AbortSignal,
): Promise<Disposable & { id: string }> {
  const methods = new Map<string, Method>([
    ["/grpc.health.v1.Health/Check", async () => SERVING],
    ["/moby.filesync.v1.Auth/Credentials", async (h) => messageOfTexts((await loginFor(h)) ?? [])],
    [
      "/moby.buildkit.secrets.v1.Secrets/GetSecret",
      async (id) => (Object.hasOwn(secrets, id) ? messageOfTexts([secrets[id] ?? ""]) : undefined),
    ],
  ]);
  const id = randomUUID();
  const headers = {
    Upgrade: "h2c",
    "X-Docker-Expose-Session-Uuid": id,
    "X-Docker-Expose-Session-Name": "slotpool",
    "X-Docker-Expose-Session-Grpc-Method": [...methods.keys()],
  };
  const request = dial<Duplex>({ path: "/session", hijack: true, headers });
  const socket = await engine.call("open a build session", request, { signal });
  createServer()
    .on("stream", (stream: ServerHttp2Stream, head) => {
      answer(stream.on("error", ignore), methods.get(head[":path"] ?? "")).catch(ignore);
    })
    .emit("connection", socket.on("error", ignore));
  return { id, [Symbol.dispose]: () => void socket.destroy() };
}

async function answer(stream: ServerHttp2Stream, method: Method | undefined): Promise<void> {
  const head = { ":status": 200, "content-type": "application/grpc" };
  const refuse = (status: number): void =>
    stream.respond({ ...head, "grpc-status": status }, { endStream: true });
  if (!method) return refuse(STATUS.unimplemented);
  const chunks: Buffer[] = [];
  await new Promise((resolve) =>
    stream.on("data", (chunk: Buffer) => chunks.push(chunk)).on("end", resolve),
  );
  const subject = new Map(fieldsOf(Buffer.concat(chunks).subarray(FRAME_BYTES))).get(1);
  const reply = await method(subject?.toString() ?? "").catch(() => null);
  if (!reply) return refuse(reply === null ? STATUS.unknown : STATUS.notFound);
  const frame = Buffer.alloc(FRAME_BYTES);
  frame.writeUInt32BE(reply.length, 1);
  stream.respond(head, { waitForTrailers: true });
  stream.once("wantTrailers", () => stream.sendTrailers({ "grpc-status": STATUS.ok }));
  stream.end(Buffer.concat([frame, reply]));
}
