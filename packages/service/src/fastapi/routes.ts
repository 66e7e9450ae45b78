import { httpStatusOf, SlotpoolError } from "@slotpool/protocol";
import type { FastifyError, FastifyInstance, FastifyRequest } from "fastify";
import type { Server } from "../server.ts";
import { HttpError } from "./http-error.ts";

const MAX_BODY_BYTES = 16 * 1024 * 1024;

/**
 * Adds routes that look like FastAPI's, for clients that were written against it. `admit` stands in
 * for the key check: it throws an `HttpError` to refuse a caller, before any body is read. A body
 * reaches its route as text, for `readBody`.
 */
export async function addFastApiRoutes(
  app: Server,
  admit: (request: FastifyRequest) => void,
  addRoutes: (routes: FastifyInstance) => void | Promise<void>,
): Promise<void> {
  await app.register(async (routes) => {
    routes.addHook("onRoute", (route) => {
      route.config = { ...route.config, hasOwnKeyPolicy: true };
      route.schema = { ...route.schema, tags: ["SETA"] };
    });
    routes.addHook("onRequest", async (request) => admit(request));
    routes.removeAllContentTypeParsers();
    routes.addContentTypeParser(
      "*",
      { parseAs: "string", bodyLimit: MAX_BODY_BYTES },
      (_request, body, done) => done(null, body),
    );
    routes.setErrorHandler<FastifyError>((error, request, reply) => {
      const refusal = refusalOf(error);
      if (refusal) {
        return reply
          .status(refusal.status)
          .type("application/json")
          .send({ detail: refusal.detail });
      }
      if (!reply.raw.destroyed) {
        request.log.error({ err: error, route: request.routeOptions.url }, "request failed");
      }
      return reply.status(500).type("text/plain; charset=utf-8").send("Internal Server Error");
    });
    await addRoutes(routes);
  });
}

function refusalOf(error: FastifyError): HttpError | undefined {
  if (error instanceof HttpError) return error;
  if (error.code === "FST_ERR_CTP_BODY_TOO_LARGE") {
    return new HttpError(413, `The body is over the limit of ${MAX_BODY_BYTES} bytes.`);
  }
  const status = error instanceof SlotpoolError ? httpStatusOf(error.code) : error.statusCode;
  return status === undefined || status === 500 ? undefined : new HttpError(status, error.message);
}
