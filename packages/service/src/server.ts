import { setMaxListeners } from "node:events";
import type { AddressInfo, Socket } from "node:net";
import type { Server as TlsServer } from "node:tls";
import { About, type ApiKey, messageOf, SlotpoolError } from "@slotpool/protocol";
import Fastify, {
  type FastifyBaseLogger,
  type FastifyInstance,
  type FastifyReply,
  type FastifyRequest,
  LogController,
  type RawReplyDefaultExpression,
  type RawRequestDefaultExpression,
  type RawServerDefault,
} from "fastify";
import type { ZodTypeProvider } from "fastify-type-provider-zod";
import type { Registry } from "prom-client";
import { version } from "../../../package.json";
import { ANY_ROLE, guardRoutes } from "./access/guard.ts";
import { Keys } from "./access/keys.ts";
import { replyWithErrors } from "./error-replies.ts";
import { parseJsonBodies } from "./json-body.ts";
import { type ListenAddress, urlOf } from "./listen-address.ts";
import { serveMetrics } from "./metrics.ts";
import { describeRoutes } from "./openapi.ts";
import { checkSchemas } from "./schemas.ts";
import { readCertificate, type TlsFiles } from "./tls.ts";

declare module "fastify" {
  interface FastifyInstance {
    keys: Keys;
    isTls: boolean;
    /** Aborts when the server closes. */
    closed: AbortSignal;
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

export interface ListenerOptions {
  listen: ListenAddress;
  /** With it, the server speaks HTTPS alone. */
  tls?: TlsFiles;
  /** For each key, and for each address that sends none. 0 is no limit. */
  requestsPerSecond?: number;
}

export interface ServerOptions extends ListenerOptions {
  title: string;
  apiKey: ApiKey;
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
 * A server with what every daemon has: the check of keys and roles, error replies, `/health`,
 * `/metrics`, `/v1/about` and `/v1/openapi.json`. A body of `application/octet-stream` reaches its
 * route as a stream.
 */
export async function createServer(options: ServerOptions): Promise<Server> {
  const keys = new Keys(options.apiKey, options.listen.host);
  const certificate = options.tls && (await readCertificate(options.tls));
  const app = Fastify({
    // Routes see no difference, so the server keeps the type of a plain one.
    ...(certificate && ({ https: certificate.options } as object)),
    loggerInstance: options.logger,
    logController: new LogController({ disableRequestLogging: true }),
    // Requests are not logged, so a logger with each one's id would have nothing to tie together.
    childLoggerFactory: (logger) => logger,
    // Callers repeat what is cut off, so a long poll need not hold up a shutdown.
    forceCloseConnections: true,
    routerOptions: { maxParamLength: 1024 },
  });
  checkSchemas(app);
  app.addContentTypeParser("application/octet-stream", (_request, body, done) => done(null, body));
  parseJsonBodies(app);
  const closing = new AbortController();
  app.addHook("onClose", async () => closing.abort());
  app.decorate("closed", closing.signal);
  app.decorate("keys", keys);
  app.decorate("isTls", certificate !== undefined);
  app.addHook("onListen", async () => {
    const watch = { signal: closing.signal, logger: options.logger };
    certificate?.renewOn(app.server as unknown as TlsServer, watch);
  });
  app.decorate("healthDetails", []);
  guardRoutes(app, keys, options.requestsPerSecond);
  replyWithErrors(app);

  await describeRoutes(app, options.title);
  app.get(
    "/health",
    { config: { hasOwnKeyPolicy: true, isPublic: true }, schema: { security: [] } },
    async () =>
      Object.assign(
        { status: "ok" },
        ...(await Promise.all(app.healthDetails.map((get) => get()))),
      ),
  );
  app.get("/v1/openapi.json", { config: { roles: ANY_ROLE } }, () => app.swagger());
  app.get(
    "/v1/about",
    {
      config: { roles: ANY_ROLE },
      schema: { summary: "The daemon's version and clock", response: { 200: About } },
    },
    (): About => ({ version, nowMs: Date.now() }),
  );
  serveMetrics(app, options.metrics);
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
  return urlOf({ host: address.host, port: (app.server.address() as AddressInfo).port }, app.isTls);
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

const connectionSignals = new WeakMap<Socket, AbortSignal>();

/**
 * As `callerSignal`, for a busy route that leaves no work behind its reply. A signal is dear to
 * make, so a connection's requests share this one, and it also aborts after they are answered.
 */
export function connectionSignal({ socket }: FastifyRequest): AbortSignal {
  const known = connectionSignals.get(socket);
  if (known) return known;
  const controller = new AbortController();
  const hangUp = (): void =>
    controller.abort(new SlotpoolError("cancelled", "The caller hung up."));
  if (socket.destroyed) hangUp();
  else socket.once("close", hangUp);
  setMaxListeners(0, controller.signal);
  connectionSignals.set(socket, controller.signal);
  return controller.signal;
}
