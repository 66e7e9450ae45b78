import { httpStatusOf, SlotpoolError, toWireError } from "@slotpool/protocol";
import type { FastifyError, FastifyInstance, FastifyRequest } from "fastify";

/** Gives every failure the shape of `ErrorReply`, and keeps a bug's details in the log. */
export function replyWithErrors(app: FastifyInstance): void {
  app.setNotFoundHandler((request) => {
    throw new SlotpoolError(
      "not_found",
      `There is no route ${request.method} ${request.url.split("?")[0]}. /v1/openapi.json lists them.`,
    );
  });
  app.setErrorHandler<FastifyError>((thrown, request, reply) => {
    const error = classify(thrown, request);
    if (error.code === "internal" && !reply.raw.destroyed) {
      request.log.error({ err: thrown, route: request.routeOptions.url }, "request failed");
    }
    if (error.code === "busy" && !reply.hasHeader("retry-after")) reply.header("retry-after", 1);
    return reply
      .status(httpStatusOf(error.code))
      .type("application/json")
      .send({ error: toWireError(error) });
  });
}

function classify(error: FastifyError, request: FastifyRequest): SlotpoolError {
  if (error instanceof SlotpoolError) return error;
  const { statusCode = 500, message } = error;
  if (statusCode === 413) {
    const limit = request.routeOptions.bodyLimit;
    return new SlotpoolError("too_large", `The body is over this route's limit of ${limit} bytes.`);
  }
  return statusCode < 500
    ? new SlotpoolError("invalid_request", message)
    : new SlotpoolError(
        "internal",
        "An internal error occurred. The daemon's log has the details.",
      );
}
