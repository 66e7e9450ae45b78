import type { Socket as UdpSocket } from "node:dgram";
import { createServer, STATUS_CODES } from "node:http";
import { isIP, type Server, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { messageOf, type NetworkPolicy, SlotpoolError } from "@slotpool/protocol";
import { ignore, onAbort, sharedController } from "../../util/waits.ts";
import type { Holder } from "../holder.ts";
import { GATEWAY_PORTS } from "../rules.ts";
import { allowerOf } from "./allowlist.ts";
import { peekServerName } from "./client-hello.ts";
import { type Dialer, Forbidden, type Route, type Target } from "./dialer.ts";
import { answerQuery } from "./dns.ts";
import { relayRequest, statusOf, targetOf } from "./http-relay.ts";
import { SocketMaker } from "./socket-maker.ts";

/** From the sandbox, and as many again to servers. */
const MAX_CONNECTIONS = 256;

/**
 * Relays a sandbox's HTTP and TLS by host name, which no firewall rule can judge. It listens on the
 * sandbox's own loopback but runs in this process, so the way closes when this process dies.
 */
export class Gateway {
  readonly #listeners: (Server | UdpSocket)[] = [];
  readonly #http = createServer();
  /** Aborts when the policy changes, which cuts every connection. */
  #term = sharedController();
  #isPublic = false;
  #allows: (host: string) => boolean = () => false;
  #clients = 0;
  #servers = 0;

  private constructor(
    private readonly dialer: Dialer,
    private readonly nameservers: string[],
  ) {
    this.#http.on("request", (request, response) => {
      void relayRequest(request, response, (target) => this.#dial(target, request.socket, "http"));
    });
    this.#http.on("connect", ({ url = "" }, client, head) => void this.#tunnel(url, client, head));
  }

  /** Throws `sandbox_unusable` if a process in the sandbox has one of its ports. */
  static async open(holder: Holder, dialer: Dialer, policy: NetworkPolicy): Promise<Gateway> {
    const gateway = new Gateway(dialer, holder.nameservers);
    gateway.setPolicy(policy);
    try {
      using maker = new SocketMaker(holder.process);
      await gateway.#listen(maker);
      return gateway;
    } catch (error) {
      gateway.close();
      const cause = messageOf(error).includes("EADDRINUSE") ? "sandbox_unusable" : "engine_failed";
      throw new SlotpoolError(cause, `Could not open the sandbox's gateway: ${messageOf(error)}`);
    }
  }

  setPolicy(policy: NetworkPolicy): void {
    this.#allows = allowerOf(policy);
    this.#isPublic = policy === "public";
    this.#term.abort();
    this.#term = sharedController();
  }

  close(): void {
    this.setPolicy("no-network");
    for (const listener of this.#listeners.splice(0)) listener.close();
  }

  async #listen(maker: SocketMaker): Promise<void> {
    const keep = <T extends Server | UdpSocket>(listener: T): T => {
      this.#listeners.push(listener);
      listener.on("error", ignore);
      return listener;
    };
    const dns = keep(await maker.bind(GATEWAY_PORTS.dns));
    dns.on("message", (query, { address, port }) => {
      const reply = answerQuery(query, this.#allows);
      if (reply && port > 0) dns.send(reply, port, address, ignore);
    });
    keep(await maker.listen(GATEWAY_PORTS.http)).on("connection", (client) => {
      if (this.#admit(client)) this.#http.emit("connection", client);
    });
    keep(await maker.listen(GATEWAY_PORTS.tls)).on("connection", (client) => {
      if (this.#admit(client)) this.#relayTls(client).catch(() => client.destroy());
    });
  }

  #admit(client: Socket): boolean {
    const link = onAbort(this.#term.signal, () => client.destroy());
    this.#clients += 1;
    client.on("error", ignore).once("close", () => {
      link[Symbol.dispose]();
      this.#clients -= 1;
    });
    if (this.#clients > MAX_CONNECTIONS) client.destroy();
    return !client.destroyed;
  }

  /** The connection ends no later than the client's, which a new policy ends. */
  async #dial(target: Target, client: Duplex, kind: "http" | "tunnel"): Promise<Route> {
    if (!this.#allows(target.host)) {
      throw new Forbidden(`the task's network policy does not allow ${target.host}`);
    }
    if (this.#servers >= MAX_CONNECTIONS) {
      throw new Error(`a sandbox may have ${MAX_CONNECTIONS} relayed connections at once`);
    }
    this.#servers += 1;
    const route = await this.dialer.dial(target, this.nameservers, kind).catch((error: unknown) => {
      this.#servers -= 1;
      throw error;
    });
    const { socket } = route;
    const cut = (): void => void socket.destroy();
    client.setMaxListeners(0).once("close", cut);
    socket.once("close", () => {
      client.off("close", cut);
      this.#servers -= 1;
    });
    if (client.destroyed) cut();
    return route;
  }

  async #relayTls(client: Socket): Promise<void> {
    const host = await peekServerName(client);
    join(client, (await this.#dial({ host, port: 443 }, client, "tunnel")).socket);
  }

  async #tunnel(authority: string, client: Duplex, head: Buffer): Promise<void> {
    client.unshift(head);
    let target: Target;
    let server: Socket;
    try {
      target = targetOf(new URL(`http://${authority}`));
      server = (await this.#dial(target, client, "tunnel")).socket;
    } catch (error) {
      const status = statusOf(error);
      client.resume().end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n\r\n`);
      return;
    }
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    // The server behind an allowed name may also serve others, for whoever asks it.
    const mustName = !this.#isPublic && !isIP(target.host);
    if (mustName && !this.#allows(await peekServerName(client).catch(() => ""))) client.destroy();
    else join(client, server);
  }
}

function join(client: Duplex, server: Socket): void {
  client.allowHalfOpen = true;
  server.allowHalfOpen = true;
  server.on("error", () => client.destroy());
  if (server.destroyed) client.end();
  client.pipe(server).pipe(client);
}
