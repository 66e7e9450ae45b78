// The servers that stand in for the internet, DNS, a mirror, a proxy and the host's own services.
import type { Socket as UdpSocket } from "node:dgram";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import type { Server, Socket } from "node:net";

/** The public ones are from the ranges that are kept for documentation. */
export const ADDRESSES = {
  host: "203.0.113.1",
  host6: "2001:db8::1",
  web: "198.51.100.10",
  web6: "2001:db8:1::10",
  otherWeb: "198.51.100.11",
  scheduler: "198.51.100.20",
  redis6: "2001:db8:1::20",
  blocked: "198.51.100.21",
  proxy: "198.51.100.30",
  dns: "10.0.0.53",
  mirror: "10.0.0.5",
  lan: "10.0.0.9",
  lan172: "172.31.0.9",
  lan192: "192.168.1.9",
  carrier: "100.64.0.9",
  lan6: "fd00:1::9",
  openedLan: "10.7.0.1",
  peer: "10.7.0.2",
};
export const PORTS = { http: 80, otherHttp: 8080, tls: 443, proxy: 3128, echo: 7 };

/** Any other name has the address `web`, as the sites of one CDN do. */
const RECORDS: Record<string, string> = {
  "lan.wild.test": ADDRESSES.lan,
  "host.wild.test": ADDRESSES.host,
  "loopback.wild.test": "127.0.0.1",
  "mirror.test": ADDRESSES.mirror,
};

export class World {
  /** The names that DNS was asked for. */
  readonly queries: string[] = [];
  /** Of each request that was served: the Host header and the path. */
  readonly requests: string[] = [];
  /** Of each request to the proxy: the method, the target and the login. */
  readonly proxied: string[] = [];
  /** Replies to /stream, which stay open for the test to write to. */
  readonly streams: ServerResponse[] = [];
  /** Sends another datagram to whoever last called the echo server. */
  echoAgain: (text: string) => void = () => {};
  readonly #http = createServer((request, response) => this.#answer(request, response));
  readonly #tls;
  readonly #closers: (() => unknown)[] = [];

  constructor(keys: { key: Buffer; cert: Buffer }) {
    this.#tls = createTlsServer(keys, (request, response) => this.#answer(request, response));
  }

  serveHttp(listener: Server): void {
    this.#serve(listener, this.#http);
  }

  serveTls(listener: Server): void {
    this.#serve(listener, this.#tls);
  }

  /** It connects to nothing: whatever it is asked for, the servers here answer. */
  serveProxy(listener: Server): void {
    const note = ({ method, url, headers }: IncomingMessage): void => {
      const login = atob(headers["proxy-authorization"]?.split(" ")[1] ?? "");
      this.proxied.push(`${method} ${url} ${login}`);
    };
    const proxy = createServer((request, response) => {
      note(request);
      this.#answer(request, response);
    });
    proxy.on("connect", (request, socket) => {
      note(request);
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      (request.url?.endsWith(":443") ? this.#tls : this.#http).emit("connection", socket);
    });
    this.#serve(listener, proxy);
  }

  serveDns(socket: UdpSocket): void {
    this.#closers.push(() => socket.close());
    socket.on("message", (query, { address, port }) => {
      const end = query.indexOf(0, 12);
      const name = query.toString("latin1", 13, end).replace(/[^\w-]/g, ".");
      this.queries.push(name);
      const isA = query.readUInt16BE(end + 1) === 1;
      const bytes = (RECORDS[name] ?? ADDRESSES.web).split(".").map(Number);
      const answer = isA ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, ...bytes] : [];
      const header = [0x81, 0x80, 0, 1, 0, Number(isA), 0, 0, 0, 0];
      const reply = [...query.subarray(0, 2), ...header, ...query.subarray(12, end + 5), ...answer];
      socket.send(Buffer.from(reply), port, address);
    });
  }

  serveEcho(socket: UdpSocket): void {
    this.#closers.push(() => socket.close());
    socket.on("message", (message, { address, port }) => {
      this.echoAgain = (text) => socket.send(text, port, address);
      this.echoAgain(message.toString());
    });
  }

  close(): void {
    for (const close of this.#closers) close();
  }

  #serve(listener: Server, server: Server): void {
    this.#closers.push(() => listener.close());
    listener.on("connection", (socket: Socket) => {
      this.#closers.push(() => socket.destroy());
      server.emit(
        "connection",
        socket.on("error", () => {}),
      );
    });
  }

  #answer(request: IncomingMessage, response: ServerResponse): void {
    const { url, headers } = request;
    this.requests.push(`${headers.host}${url}`);
    if (url === "/echo") request.pipe(response);
    else if (url === "/deaf") request.pause();
    else if (url === "/stream")
      this.streams.push(response.writeHead(200)) && response.write("open\n");
    else response.end(`hello ${headers.host}`);
  }
}
