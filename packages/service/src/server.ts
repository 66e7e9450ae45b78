import type { AddressInfo } from "node:net";
import swagger from "@fastify/swagger";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import Fastify, {
  type FastifyBaseLogger,
  type FastifyInstance,
  type FastifyReply,
  LogController,
  type RawReplyDefaultExpression,
  type RawRequestDefaultExpression,
  type RawServerDefault,
} from "fastify";
import {
  jsonSchemaTransform,
  serializerCompiler,
  validatorCompiler,
  type ZodTypeProvider,
} from "fastify-type-provider-zod";
import type { Registry } from "prom-client";
import { replyWithErrors } from "./error-replies.ts";
import { Keys, requireKey } from "./keys.ts";
import { type ListenAddress, urlOf } from "./listen-address.ts";

declare module "fastify" {
  interface FastifyInstance {
    keys: Keys;
    /** Each adds fields to the reply of `/health`, which anybody can read. */
    healthDetails: (() => Promise<object>)[];
  }
}

export type Server = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  ZodTypeProvider
>;

export interface ServerOptions {
  title: string;
  listen: ListenAddress;
  apiKey: string;
  logger: FastifyBaseLogger;
  metrics: Registry;
}

/** A running daemon. */
export interface Daemon {
  /** Takes no new work, and waits for the work in hand until `signal` aborts. `close` follows. */
  drain?(signal: AbortSignal): Promise<void>;
  close(): Promise<void>;
}

/**
 * A server with what every daemon has: the key check, error replies, `/health`, `/metrics` and
 * `/v1/openapi.json`. A body of `application/octet-stream` reaches its route as a stream.
 */
export async function createServer(options: ServerOptions): Promise<Server> {
  const keys = new Keys(options.apiKey, options.listen.host);
  const app = Fastify({
    loggerInstance: options.logger,
    logController: new LogController({ disableRequestLogging: true }),
    // Callers repeat what is cut off, so a long poll need not hold up a shutdown.
    forceCloseConnections: true,
    routerOptions: { maxParamLength: 1024 },
  });
  app.setValidatorCompiler(validatorCompiler);
  app.setSerializerCompiler(serializerCompiler);
  app.addContentTypeParser("application/octet-stream", (_request, body, done) => done(null, body));
  app.decorate("keys", keys);
  app.decorate("healthDetails", []);
  requireKey(app, keys);
  replyWithErrors(app);

  await app.register(swagger, {
    openapi: {
      info: { title: options.title, version: "1" },
      components: { securitySchemes: { key: { type: "apiKey", in: "header", name: "X-API-Key" } } },
      security: [{ key: [] }],
    },
    transform: jsonSchemaTransform,
  });
  app.get("/health", { config: { hasOwnKeyPolicy: true }, schema: { security: [] } }, async () =>
    Object.assign({ status: "ok" }, ...(await Promise.all(app.healthDetails.map((get) => get())))),
  );
  app.get("/v1/openapi.json", () => app.swagger());
  app.get("/metrics", async (_request, reply) =>
    reply.type(options.metrics.contentType).send(await options.metrics.metrics()),
  );
  return app.withTypeProvider<ZodTypeProvider>();
}

/** Starts listening, and returns the URL with the port that was taken. */
export async function listen(app: Server, address: ListenAddress): Promise<string> {
  try {
    await app.listen(address);
  } catch (error) {
    throw new SlotpoolError(
      "invalid_config",
      `Cannot listen on ${address.host}:${address.port} (${messageOf(error)}). ` +
        "Stop what uses that address, or choose another.",
      { cause: error },
    );
  }
  return urlOf({ host: address.host, port: (app.server.address() as AddressInfo).port });
}

/** Aborts if the caller hangs up first. Fastify's `request.signal` aborts on healthy POSTs too. */
export function callerSignal(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  reply.raw.once("close", () => {
    if (!reply.raw.writableFinished) {
      controller.abort(new SlotpoolError("cancelled", "The caller hung up."));
    }
  });
  return controller.signal;
}
