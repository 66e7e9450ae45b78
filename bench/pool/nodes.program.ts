// Simulated nodes behind one listener, each under a path of its own. Every command succeeds at once
// and prints "ok". Arguments: port, the scheduler's URL, nodes, slots of each.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import {
  type CommandEnd,
  type CommandOutput,
  KEEP_ALIVE_MS,
  type PreparedImage,
  type SlotGrant,
  type StartedSandbox,
} from "@slotpool/protocol";
import { joinPool, SimulatedNode } from "./simulated-node.ts";

const [port, schedulerUrl = "", nodeCount, slots] = process.argv.slice(2);

const nodes = new Map(
  Array.from({ length: Number(nodeCount) }, (_, at) => {
    const url = `http://127.0.0.1:${port}/n${at}`;
    return [`n${at}`, new SimulatedNode(`n${at}`, url, Number(slots), schedulerUrl)];
  }),
);
/** By the id of a running sandbox, the replies that wait for its end. */
const sandboxes = new Map<string, ServerResponse[]>();

const linesOf = (...lines: object[]): string =>
  lines.map((line) => `${JSON.stringify(line)}\n`).join("");

const DONE = linesOf({});
const STOPPED = linesOf({ cause: "stopped", message: "Its holder stopped it." });
const IMAGE = linesOf({ id: `sha256:${"0".repeat(64)}`, cached: true } satisfies PreparedImage);
const OK = linesOf(
  { stream: "stdout", base64: btoa("ok\n") } satisfies CommandOutput,
  {
    outcome: "exited",
    exitCode: 0,
    stdout: { headBytes: 3, droppedBytes: 0 },
    stderr: { headBytes: 0, droppedBytes: 0 },
    durationMs: 0,
  } satisfies CommandEnd,
);

/** Gives the reply's body, or nothing if it comes later. Throws at a call that is not simulated. */
function answer(
  method: string,
  url: string,
  body: string,
  reply: ServerResponse,
): string | undefined {
  const [, nodeId = "", , kind, id = "", part = ""] = url.replace(/\?.*/, "").split("/");
  const node = nodes.get(nodeId);
  const admit = (): void => node?.admit((JSON.parse(body) as { grant: SlotGrant }).grant);
  switch (`${method} ${kind} ${part}`.trim()) {
    case "PUT preparations":
      admit();
      return IMAGE;
    case "PUT starts": {
      admit();
      const started: StartedSandbox = { id: randomUUID(), workdir: "/" };
      sandboxes.set(started.id, []);
      return linesOf(started);
    }
    case "GET sandboxes end":
      return sandboxes.get(id)?.push(reply) ? undefined : STOPPED;
    case "PUT sandboxes commands":
      return OK;
    case "DELETE sandboxes":
      for (const watch of sandboxes.get(id) ?? []) watch.end(STOPPED);
      sandboxes.delete(id);
      return DONE;
    case "DELETE leases":
      node?.release(id);
      return DONE;
    default:
      throw new Error(`A simulated node cannot answer ${method} ${url}.`);
  }
}

const server = createServer((request, reply) => {
  const chunks: Buffer[] = [];
  request.on("data", (chunk: Buffer) => chunks.push(chunk));
  request.on("end", () => {
    const { method = "", url = "" } = request;
    reply.setHeader("content-type", "application/x-ndjson");
    const lines = answer(method, url, Buffer.concat(chunks).toString(), reply);
    if (lines) reply.end(lines);
  });
});
// As Fastify's.
server.keepAliveTimeout = 72_000;
await once(server.listen(Number(port), "127.0.0.1"), "listening");
setInterval(() => {
  for (const watches of sandboxes.values()) for (const watch of watches) watch.write("\n");
}, KEEP_ALIVE_MS);
process.on("SIGINT", () => process.exit(0));
await joinPool([...nodes.values()]);
