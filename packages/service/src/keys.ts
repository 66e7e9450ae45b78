import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { API_KEY_HEADER, DEVELOPMENT_KEY, SlotpoolError } from "@slotpool/protocol";
import type { FastifyInstance } from "fastify";
import { isLoopback } from "./listen-address.ts";

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route is open, or decides by itself who may call it. */
    hasOwnKeyPolicy?: boolean;
  }
}

const sha256 = (text: string): Buffer => createHash("sha256").update(text).digest();

/** The keys that open a server. None that everybody knows opens anything but loopback. */
export class Keys {
  readonly #host: string;
  readonly #digests = new Map<string, Buffer>();

  constructor(apiKey: string, host: string) {
    this.#host = host;
    if (this.add("own", apiKey)) return;
    throw new SlotpoolError(
      "invalid_config",
      `Listening on ${host} needs an API key of your own: the built-in development key is public, ` +
        "and works on loopback only. Set SLOTPOOL_API_KEY to a secret (openssl rand -hex 32 " +
        "makes one), the same for the whole pool.",
    );
  }

  /** Accepts one more key, in place of the last one with that `role`. False for an unfit key. */
  add(role: string, key: string): boolean {
    if (key === "" || (key === DEVELOPMENT_KEY && !isLoopback(this.#host))) return false;
    this.#digests.set(role, sha256(key));
    return true;
  }

  check(headers: IncomingHttpHeaders): "right" | "wrong" | "absent" {
    const given = headers[API_KEY_HEADER] ?? headers.authorization?.replace(/^Bearer /i, "");
    if (typeof given !== "string") return "absent";
    const digest = sha256(given);
    return [...this.#digests.values()].some((each) => timingSafeEqual(each, digest))
      ? "right"
      : "wrong";
  }
}

/** Demands a key on every route that has no policy of its own, before any body is read. */
export function requireKey(app: FastifyInstance, keys: Keys): void {
  app.addHook("onRequest", async ({ headers, routeOptions }) => {
    if (routeOptions.config.hasOwnKeyPolicy || keys.check(headers) === "right") return;
    throw new SlotpoolError(
      "unauthorized",
      "The API key is missing or wrong. Send the pool's key in the X-API-Key header.",
    );
  });
}
