import type { ChildProcess } from "node:child_process";
import type { Socket as UdpSocket } from "node:dgram";
import type { Server, Socket } from "node:net";
import type { PinnedProcess } from "../pinned-process.ts";
import { SOCKET_MAKER_PROGRAM } from "./socket-maker-program.ts";

const CONNECT_TIMEOUT_MS = 10_000;
const REPLY_TIMEOUT_MS = 60_000;

interface Reply {
  id?: number;
  error?: string;
  addresses?: string[];
}

/** Makes sockets in the network namespace of another process, through a child that lives there. */
export class SocketMaker {
  readonly #child: ChildProcess;
  readonly #waiting = new Map<number | undefined, (reply: Reply, handle?: unknown) => void>();
  #lastId = 0;

  constructor(readonly neighbour: PinnedProcess) {
    this.#child = neighbour.spawnInNetwork(
      [process.execPath, "--eval", SOCKET_MAKER_PROGRAM],
      "ipc",
    );
    this.#child.stderr?.resume();
    const failAll = (): void => {
      for (const settle of this.#waiting.values()) settle({ error: "the socket maker has ended" });
    };
    this.#child.on("error", failAll).on("exit", failAll);
    this.#child.on("message", (reply: Reply, handle) =>
      this.#waiting.get(reply.id)?.(reply, handle),
    );
  }

  get isRunning(): boolean {
    return this.#child.connected;
  }

  /** On 127.0.0.1, as is `bind`. */
  async listen(port: number): Promise<Server> {
    return (await this.#ask({ operation: "listen", port })).handle as Server;
  }

  async bind(port: number): Promise<UdpSocket> {
    return (await this.#ask({ operation: "bind", port })).handle as UdpSocket;
  }

  async connect(address: string, port: number): Promise<Socket> {
    const { handle } = await this.#ask({
      operation: "connect",
      address,
      port,
      timeoutMs: CONNECT_TIMEOUT_MS,
    });
    if (!handle) throw new Error("the connection was reset");
    return handle as Socket;
  }

  /** IPv4 first. Empty if the name does not resolve. */
  async resolve(name: string, nameservers: string[]): Promise<string[]> {
    return (await this.#ask({ operation: "resolve", name, nameservers })).addresses ?? [];
  }

  [Symbol.dispose](): void {
    this.#child.kill("SIGKILL");
  }

  #ask(request: object): Promise<Reply & { handle: unknown }> {
    return new Promise((resolve, reject) => {
      const id = ++this.#lastId;
      const timer = setTimeout(() => this[Symbol.dispose](), REPLY_TIMEOUT_MS);
      const settle = (reply: Reply, handle?: unknown): void => {
        clearTimeout(timer);
        this.#waiting.delete(id);
        if (reply.error === undefined) resolve({ ...reply, handle });
        else reject(new Error(reply.error));
      };
      this.#waiting.set(id, settle);
      this.#child.send({ id, ...request }, (error) => error && settle({ error: error.message }));
    });
  }
}
