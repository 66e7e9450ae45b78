import { once } from "node:events";
import { request } from "node:http";
import { isIP, type Socket } from "node:net";
import { ignore } from "../../util/waits.ts";
import type { EngineHost } from "../engine-host.ts";
import type { Perimeter } from "../perimeter.ts";
import { isSix } from "../ranges.ts";
import type { UpstreamProxy } from "../settings.ts";
import { SocketMaker } from "./socket-maker.ts";

const MAX_ADDRESSES = 4;
const TUNNEL_TIMEOUT_MS = 30_000;

export interface Target {
  /** A name or an address. */
  host: string;
  port: number;
}

export interface Route {
  socket: Socket;
  /** Set if the socket leads to the proxy itself, which takes a request with a whole URL. */
  proxyHeaders?: Record<string, string>;
}

/** A target that the policy forbids, as against one that is out of reach. */
export class Forbidden extends Error {}

export const authorityOf = ({ host, port }: Target): string =>
  `${isSix(host) ? `[${host}]` : host}:${port}`;

/** Connects for a node's gateways, from the engine's namespace, to what the perimeter leaves open. */
export class Dialer {
  #maker: SocketMaker | undefined;
  #isClosed = false;

  constructor(
    private readonly host: EngineHost,
    private readonly perimeter: Perimeter,
    private readonly proxy: UpstreamProxy | undefined,
  ) {}

  get hasProxy(): boolean {
    return this.proxy !== undefined;
  }

  /** The address that is checked is the one that is used, whatever the name resolves to later. */
  async dial(target: Target, nameservers: string[], kind: "http" | "tunnel"): Promise<Route> {
    const { host, port } = target;
    const { perimeter, proxy } = this;
    const found = isIP(host) ? [host] : await this.#sockets().resolve(host, nameservers);
    const open = found.filter((address) => perimeter.judge(address, port) !== "closed");
    const isDirect = (address: string): boolean => perimeter.judge(address, port) === "opened";
    // A proxy that is given the name may pick any of them.
    if (open.length < found.length && (open.length === 0 || proxy?.byName)) {
      throw new Forbidden(`${authorityOf(target)} is closed to sandboxes`);
    }
    if (proxy?.byName && !open.some(isDirect)) {
      if (kind === "tunnel") return { socket: await this.#tunnel(proxy, target) };
      return { socket: await this.#reachProxy(proxy), proxyHeaders: headersFor(proxy) };
    }
    const socket = await firstOf(open, host, (address) =>
      proxy && !isDirect(address)
        ? this.#tunnel(proxy, { host: address, port })
        : this.#connect(address, port),
    );
    return { socket };
  }

  close(): void {
    this.#isClosed = true;
    this.#maker?.[Symbol.dispose]();
  }

  #sockets(): SocketMaker {
    const daemon = this.#isClosed ? undefined : this.host.daemon();
    if (!daemon) throw new Error("the node or its engine has stopped");
    if (this.#maker?.isRunning && this.#maker.neighbour === daemon) return this.#maker;
    this.#maker?.[Symbol.dispose]();
    this.#maker = new SocketMaker(daemon);
    return this.#maker;
  }

  async #connect(address: string, port: number): Promise<Socket> {
    return (await this.#sockets().connect(address, port)).on("error", ignore);
  }

  #reachProxy(proxy: UpstreamProxy): Promise<Socket> {
    const addresses = this.perimeter.proxyAddresses();
    return firstOf(addresses, "the proxy", (address) => this.#connect(address, proxy.port));
  }

  async #tunnel(proxy: UpstreamProxy, target: Target): Promise<Socket> {
    const socket = await this.#reachProxy(proxy);
    try {
      const path = authorityOf(target);
      const headers = { host: path, ...headersFor(proxy) };
      const asking = request({ createConnection: () => socket, method: "CONNECT", path, headers });
      const signal = AbortSignal.timeout(TUNNEL_TIMEOUT_MS);
      const [reply, , head] = await once(asking.on("error", ignore).end(), "connect", { signal });
      if (reply.statusCode !== 200) throw new Error(`the proxy answered ${reply.statusCode}`);
      socket.unshift(head);
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }
}

function headersFor({ authorization }: UpstreamProxy): Record<string, string> {
  return authorization === undefined ? {} : { "proxy-authorization": authorization };
}

async function firstOf(
  addresses: string[],
  name: string,
  connect: (address: string) => Promise<Socket>,
): Promise<Socket> {
  let failure: unknown = new Error(`${name} does not resolve`);
  for (const address of addresses.slice(0, MAX_ADDRESSES)) {
    try {
      return await connect(address);
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}
