import { hostname } from "node:os";
import { SlotpoolError } from "@slotpool/protocol";
import type { FastifyRequest } from "fastify";
import { isLoopback } from "../listen-address.ts";

const OWN_NAMES = new Set(["0.0.0.0", "::", hostname().toLowerCase()]);

/**
 * For a request that holds no secret, which any page in a browser could therefore send. Such a page
 * shows itself by Origin or, if it has pointed its own name at loopback, by Host.
 */
export function refuseWebPages({ headers, socket }: FastifyRequest): void {
  const { origin, host = "localhost" } = headers;
  const name = host
    .replace(/:\d+$/, "")
    .replace(/^\[|\]$/g, "")
    .toLowerCase();
  const isLocalName = isLoopback(name) || OWN_NAMES.has(name);
  if (origin !== undefined && !(isLocalName && origin.replace(/^https?:\/\//, "") === host)) {
    throw new SlotpoolError(
      "forbidden",
      "A request with an Origin header, as from a web page, needs a secret key in X-API-Key.",
    );
  }
  if (!isLocalName && isLoopback(socket.localAddress?.replace(/^::ffff:/, "") ?? "localhost")) {
    throw new SlotpoolError(
      "forbidden",
      "A request to loopback whose Host header names another host needs a secret key in " +
        "X-API-Key. Without one, call 127.0.0.1 or localhost.",
    );
  }
}
