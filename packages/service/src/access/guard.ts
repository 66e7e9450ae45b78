import { isIssuedKey, type Role, readPass, SlotpoolError } from "@slotpool/protocol";
import type { FastifyInstance, FastifyRequest, preValidationHookHandler } from "fastify";
import { type Caller, DEVELOPMENT_KEY_ID, type Keys, keyIn } from "./keys.ts";
import { RateLimit } from "./rate-limit.ts";
import { refuseWebPages } from "./web-pages.ts";

declare module "fastify" {
  interface FastifyContextConfig {
    /** Who may call the route, besides an operator. */
    roles?: readonly Role[];
    /** The route is open, or decides by itself who may call it. It has no `request.caller`. */
    hasOwnKeyPolicy?: boolean;
    /** Its reply is the same for all and holds no data, so any web page may have it. */
    isPublic?: boolean;
  }

  interface FastifyRequest {
    caller: Caller;
  }
}

export const ANY_ROLE: readonly Role[] = ["client", "node", "runner"];

/** Decides who may call each route, before any body is read. */
export function guardRoutes(app: FastifyInstance, keys: Keys, requestsPerSecond?: number): void {
  const rate = new RateLimit(requestsPerSecond);

  const admit = (request: FastifyRequest, caller: Caller | undefined): void => {
    const { roles, hasOwnKeyPolicy, isPublic } = request.routeOptions.config;
    if (!caller && !hasOwnKeyPolicy) throw unknownKey(request, keys);
    if ((!caller || caller.keyId === DEVELOPMENT_KEY_ID) && !isPublic) {
      refuseWebPages(request);
    }
    if (!caller || hasOwnKeyPolicy) return;
    request.caller = caller;
    if (caller.role === "operator" || roles?.includes(caller.role) || request.is404) return;
    throw new SlotpoolError(
      "forbidden",
      `Key ${caller.keyId} has the role ${caller.role}, and ${request.method} ` +
        `${request.routeOptions.url} needs ${["operator", ...(roles ?? [])].join(" or ")}. ` +
        "`slotpool keys create` makes such a key.",
    );
  };

  app.decorateRequest("caller");
  // With a callback, so that a known key costs no promise.
  app.addHook("onRequest", (request, _reply, done) => {
    const given = keyIn(request.headers);
    const caller = given === undefined ? undefined : keys.identify(given);
    rate.spend(caller ? `key ${caller.keyId}` : `address ${request.socket.remoteAddress}`);
    if (caller || given === undefined || !(isIssuedKey(given) || readPass(given))) {
      admit(request, caller);
      return done();
    }
    keys
      .refresh()
      .then(() => admit(request, keys.identify(given)))
      .then(() => done(), done);
  });
}

function unknownKey({ headers, url }: FastifyRequest, { nodeId }: Keys): SlotpoolError {
  const passFor = readPass(keyIn(headers) ?? "")?.nodeId;
  if (passFor === undefined || passFor === nodeId) {
    return new SlotpoolError(
      "unauthorized",
      "The API key is missing, wrong or revoked. Send a key of this pool in the X-API-Key header.",
    );
  }
  if (nodeId === undefined) {
    return new SlotpoolError("not_found", "The request is for a node manager, and this is none.");
  }
  // Another try may work: a node that has lost its data folder comes back under a new id.
  return new SlotpoolError(
    url.startsWith("/v1/sandboxes/") ? "sandbox_ended" : "lease_ended",
    "The request is for another node than the one that it reached. Check the address that each " +
      "advertises.",
  );
}

/** For a route whose body has a `tenant`: fills in the key's, and refuses a client any other. */
export const ownTenant: preValidationHookHandler = ({ body, caller }, _reply, done) => {
  if (typeof body !== "object" || body === null || caller.defaultTenant === undefined)
    return done();
  const request = body as { tenant?: unknown };
  request.tenant ??= caller.defaultTenant;
  if (caller.tenant === null || request.tenant === caller.tenant) return done();
  throw new SlotpoolError(
    "forbidden",
    `Key ${caller.keyId} acts for the tenant ${caller.tenant} alone. Name that tenant, or none.`,
  );
};
