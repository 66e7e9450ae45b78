import { type IncomingMessage, request, type ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import { messageOf } from "@slotpool/protocol";
import { ignore } from "../../util/waits.ts";
import { Forbidden, type Route, type Target } from "./dialer.ts";

/** Headers that are about one connection, not about the message. */
const HOP_BY_HOP = [
  "connection",
  "keep-alive",
  "proxy-connection",
  "proxy-authorization",
  "te",
  "upgrade",
];

export function targetOf({ hostname, port }: URL): Target {
  return { host: hostname.replace(/^\[|\]$|\.$/g, ""), port: Number(port || 80) };
}

export const statusOf = (error: unknown): number => (error instanceof Forbidden ? 403 : 502);

/** Passes one request on. Each is judged by itself, since one server may answer to many names. */
export async function relayRequest(
  incoming: IncomingMessage,
  response: ServerResponse,
  dial: (target: Target) => Promise<Route>,
): Promise<void> {
  const fail = (error: unknown): void => {
    if (response.headersSent) response.destroy();
    else response.writeHead(statusOf(error)).end(`slotpool: ${messageOf(error)}\n`);
  };
  try {
    const { method, url: text = "", headers } = incoming;
    // A client that knows of a proxy sends the whole URL.
    const url = new URL(text.startsWith("/") ? `http://${headers.host ?? ""}` : text);
    if (url.protocol !== "http:") throw new Forbidden("only http:// is fetched");
    const path = text.startsWith("/") ? text : url.pathname + url.search;
    const { socket, proxyHeaders } = await dial(targetOf(url));
    response.once("close", () => socket.destroy());
    if (incoming.socket.destroyed) return void socket.destroy();
    const outgoing = request({
      createConnection: () => socket,
      method,
      path: proxyHeaders ? url.origin + path : path,
      headers: [
        ...["Host", url.host, "Connection", "close"],
        ...headersOf(incoming, ["host", "expect"]),
        ...Object.entries(proxyHeaders ?? {}).flat(),
      ] as never,
    });
    outgoing.on("error", fail).once("response", (reply) => {
      try {
        response.writeHead(reply.statusCode ?? 502, headersOf(reply, ["transfer-encoding"]));
        pipeline(reply, response, ignore);
      } catch {
        // Node refuses to send some replies that it accepts, such as one with a status of 99.
        response.destroy();
      }
    });
    incoming.pipe(outgoing);
  } catch (error) {
    fail(error);
  }
}

/** Names and values in turn, as they came. */
function headersOf({ rawHeaders }: IncomingMessage, dropped: string[]): string[] {
  return rawHeaders.filter((_, index) => {
    const name = rawHeaders[index - (index % 2)]?.toLowerCase() ?? "";
    return !HOP_BY_HOP.includes(name) && !dropped.includes(name);
  });
}
