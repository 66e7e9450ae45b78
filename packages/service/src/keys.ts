import { createHash, timingSafeEqual } from "node:crypto";
import { API_KEY_HEADER, DEVELOPMENT_KEY, SlotpoolError } from "@slotpool/protocol";
import type { FastifyInstance } from "fastify";
import { isLoopback } from "./listen-address.ts";

const sha256 = (text: string): Buffer => createHash("sha256").update(text).digest();

/** Refuses to serve anything but loopback behind a key that everybody knows. */
export function checkKeyFitsHost(apiKey: string, host: string): void {
  if (apiKey === "" || (apiKey === DEVELOPMENT_KEY && !isLoopback(host))) {
    throw new SlotpoolError(
      "invalid_config",
      `Listening on ${host} needs an API key of your own: the built-in development key is public, ` +
        "and works on loopback only. Set SLOTPOOL_API_KEY to a secret (openssl rand -hex 32 " +
        "makes one), the same for the whole pool.",
    );
  }
}

/** Demands the key on every route but `/health`, before any body is read. */
export function requireKey(app: FastifyInstance, apiKey: string): void {
  const expected = sha256(apiKey);
  app.addHook("onRequest", async ({ headers, routeOptions }) => {
    if (routeOptions.url === "/health") return;
    const given = headers[API_KEY_HEADER] ?? headers.authorization?.replace(/^Bearer /i, "");
    if (typeof given !== "string" || !timingSafeEqual(sha256(given), expected)) {
      throw new SlotpoolError(
        "unauthorized",
        "The API key is missing or wrong. Send the pool's key in the X-API-Key header.",
      );
    }
  });
}
