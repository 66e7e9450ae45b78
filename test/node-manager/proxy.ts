import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** What happens to the next request whose first line matches. */
type Fault =
  /** The connection is cut once this much of the reply has passed; 0 drops it all. */
  | { replyBytes: number }
  /** The connection is cut once this much of the request has passed. */
  | { requestBytes: number }
  /** The request waits for this, whether or not its sender does. */
  | { until: Promise<unknown> };

export interface FaultProxy {
  url: string;
  /** The first line of each request. */
  requests: string[];
  /** `down` hangs up on new connections; `silent` keeps them all and passes nothing. */
  mode: "up" | "down" | "silent";
  once(pattern: RegExp, fault: Fault): void;
  count(pattern: RegExp): number;
  cutAll(): void;
  stop(): Promise<void>;
}

/** A TCP proxy on loopback that breaks HTTP connections to `targetUrl` on demand. */
export async function startProxy(targetUrl: string): Promise<FaultProxy> {
  const sockets = new Set<Socket>();
  const faults: { pattern: RegExp; fault: Fault }[] = [];

  function faultFor(chunk: Buffer): Fault | undefined {
    const line = /^(GET|PUT|POST|DELETE) \S+/.exec(chunk.toString("latin1", 0, 500))?.[0];
    if (!line) return undefined;
    proxy.requests.push(line);
    const index = faults.findIndex(({ pattern }) => pattern.test(line));
    return index < 0 ? undefined : faults.splice(index, 1)[0]?.fault;
  }

  const server = createServer({ noDelay: true }, (client) => {
    if (proxy.mode === "down") return void client.destroy();
    const port = Number(new URL(targetUrl).port);
    const target = connect({ host: "127.0.0.1", port, noDelay: true });
    const left = { replyBytes: Infinity, requestBytes: Infinity };
    let held: Promise<unknown> = Promise.resolve();
    for (const socket of [client, target]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => sockets.delete(socket));
    }
    client.on("close", () => void held.then(() => target.destroySoon()));
    target.on("close", () => proxy.mode === "silent" || client.destroySoon());

    function pass(chunk: Buffer, from: Socket, to: Socket, budget: keyof typeof left): void {
      if (proxy.mode === "silent" || !to.writable) return;
      const room = to.write(chunk.subarray(0, left[budget]));
      left[budget] -= chunk.length;
      if (left[budget] < 0) from.destroy();
      else if (!room) to.once("drain", () => from.resume()) && from.pause();
    }
    client.on("data", (chunk) => {
      const fault = faultFor(chunk);
      if (fault && "until" in fault) held = fault.until;
      else Object.assign(left, fault);
      void held.then(() => pass(chunk, client, target, "requestBytes"));
    });
    target.on("data", (chunk) => pass(chunk, target, client, "replyBytes"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const proxy: FaultProxy = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    requests: [],
    mode: "up",
    once: (pattern, fault) => void faults.push({ pattern, fault }),
    count: (pattern) => proxy.requests.filter((line) => pattern.test(line)).length,
    cutAll(): void {
      for (const socket of sockets) socket.destroy();
    },
    async stop(): Promise<void> {
      proxy.cutAll();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return proxy;
}
