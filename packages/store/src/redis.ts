import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { Redis, type RedisOptions } from "ioredis";
import { parseRedisAddress, tlsOptionsOf } from "./redis-address.ts";

/** The pool's own record. As a hash tag, it also starts the name of every other key. */
export const POOL_KEY = "{slotpool}";

/** Where the scheduler adds, and runners take, one BullMQ job for each attempt. */
export const ATTEMPT_QUEUE = { name: "attempts", prefix: `${POOL_KEY}:bull` } as const;

const CONNECT_TIMEOUT_MS = 5000;
const START_TIMEOUT_MS = 15_000;
const MAX_RECONNECT_DELAY_MS = 1000;
const SENTINEL_TIMEOUT_MS = 2000;
const PING_INTERVAL_MS = 1000;
/** A connection that owes a reply for this long is dead, whatever the kernel believes. */
const SILENCE_MS = 5000;
/** BullMQ blocks for up to 10 s on its copy of a connection. */
const COPY_SILENCE_MS = 12_000;

const reconnectDelayMs = (tries: number): number => Math.min(tries * 100, MAX_RECONNECT_DELAY_MS);

const DEFAULTS: RedisOptions = {
  connectTimeout: CONNECT_TIMEOUT_MS,
  socketTimeout: SILENCE_MS,
  // Disconnecting during an outage keeps the process alive for this long.
  disconnectTimeout: 200,
  retryStrategy: reconnectDelayMs,
  // The master has become a replica. The command fails, and the address is looked up again.
  reconnectOnError: (error) => error.message.includes("READONLY"),
  failoverDetector: true,
  sentinelCommandTimeout: SENTINEL_TIMEOUT_MS,
  sentinelRetryStrategy: reconnectDelayMs,
  sentinelReconnectStrategy: reconnectDelayMs,
};

/** The address without its user, passwords or settings. Throws if it is malformed. */
export function describeRedis(url: string): string {
  return parseRedisAddress(url).description;
}

/**
 * Connects or throws. Once connected, the client reconnects by itself until it is disconnected.
 * Blocking commands belong on a `duplicate()`, which bears a longer silence.
 */
export async function connectRedis(url: string, options: RedisOptions): Promise<Redis> {
  const address = parseRedisAddress(url);
  const settings = {
    ...DEFAULTS,
    ...address.options,
    ...(await tlsOptionsOf(address)),
    ...options,
  };
  const redis = new Redis({ ...settings, lazyConnect: true });
  keepPinging(redis);
  adaptCopies(redis);
  try {
    await connect(redis);
    return redis;
  } catch (error) {
    const reason = withoutPasswords((await sentinelFaults(settings)) ?? reasonOf(error), settings);
    const fix = /certificate|SSL|TLS/.test(reason)
      ? "Check its TLS settings: ?ca=FILE names a private CA, and cert and key a client's own."
      : "Start it, or correct the address and password.";
    // No `cause`: ioredis hangs the command's arguments, a password among them, on its errors.
    throw new SlotpoolError(
      "invalid_config",
      `Cannot use Redis at ${address.description} (${reason}). ${fix}`,
    );
  }
}

/** Disconnects at the first error, which says more than the "Connection is closed" that follows. */
async function connect(redis: Redis): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const failure = new Promise<never>((_, reject) => {
    // The listener stays, since later errors also reach the commands that they concern.
    redis.on("error", reject);
    timer = setTimeout(() => reject(new Error("it does not answer")), START_TIMEOUT_MS);
  });
  try {
    await Promise.race([failure, redis.connect()]);
  } catch (error) {
    redis.disconnect();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** An idle connection, a subscriber's above all, would otherwise never notice its own death. */
function keepPinging(redis: Redis): void {
  let timer: NodeJS.Timeout | undefined;
  redis.on("ready", () => {
    clearInterval(timer);
    timer = setInterval(() => redis.ping().catch(() => {}), PING_INTERVAL_MS).unref();
  });
  redis.on("close", () => clearInterval(timer));
}

function adaptCopies(redis: Redis): void {
  const duplicate = redis.duplicate.bind(redis);
  // BullMQ stops listening to its copy when it closes, while an error may still be on its way.
  redis.duplicate = ((options) =>
    duplicate({ socketTimeout: COPY_SILENCE_MS, ...options }).on(
      "error",
      () => {},
    )) as Redis["duplicate"];
}

/** Why each sentinel is of no use, if none is. ioredis keeps these reasons to itself. */
async function sentinelFaults(settings: RedisOptions): Promise<string | undefined> {
  const faults = await Promise.all(
    (settings.sentinels ?? []).map(async ({ host, port }) => {
      const sentinel = new Redis({
        ...DEFAULTS,
        host,
        port,
        username: settings.sentinelUsername,
        password: settings.sentinelPassword,
        tls: settings.sentinelTLS,
        lazyConnect: true,
      });
      try {
        await connect(sentinel);
        await sentinel.call("sentinel", "master", settings.name ?? "");
        return undefined;
      } catch (error) {
        const hint = /NOAUTH|WRONGPASS/.test(reasonOf(error)) ? " See ?sentinel_password=" : "";
        return `sentinel ${host}:${port}: ${reasonOf(error)}${hint}`;
      } finally {
        sentinel.disconnect();
      }
    }),
  );
  return faults.length > 0 && faults.every(Boolean) ? faults.join("; ") : undefined;
}

const reasonOf = (error: unknown): string =>
  messageOf(error).trim() || "the connection was refused";

/** A server that does not know a command repeats its arguments. */
function withoutPasswords(text: string, { password, sentinelPassword }: RedisOptions): string {
  return [password, sentinelPassword].reduce<string>(
    (rest, secret) => (secret ? rest.replaceAll(secret, "***") : rest),
    text,
  );
}
