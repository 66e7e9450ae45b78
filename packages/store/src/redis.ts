import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { Redis, type RedisOptions } from "ioredis";

/** The pool's own record. As a hash tag, it also starts the name of every other key. */
export const POOL_KEY = "{slotpool}";

/** Where the scheduler adds, and runners take, one BullMQ job for each attempt. */
export const ATTEMPT_QUEUE = { name: "attempts", prefix: `${POOL_KEY}:bull` } as const;

const CONNECT_TIMEOUT_MS = 5000;
const MAX_RECONNECT_DELAY_MS = 1000;

/** The address without its user, password or query, which makes it fit for a message. */
export function describeRedis(url: string): string {
  if (url.startsWith("/")) return url;
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (!parsed || !/^rediss?:$/.test(parsed.protocol) || !/^(\/\d*)?$/.test(parsed.pathname)) {
    throw new SlotpoolError(
      "invalid_config",
      "The Redis address must be redis://HOST:PORT, rediss://HOST:PORT or the absolute path of a " +
        "unix socket. Percent-encode any special characters in its password.",
    );
  }
  return `${parsed.protocol}//${parsed.host}${parsed.pathname}`;
}

/** Connects or throws. Once connected, the client reconnects by itself until it is disconnected. */
export async function connectRedis(url: string, options: RedisOptions): Promise<Redis> {
  const address = describeRedis(url);
  const redis = new Redis(url, {
    lazyConnect: true,
    connectTimeout: CONNECT_TIMEOUT_MS,
    // Disconnecting during an outage keeps the process alive for this long.
    disconnectTimeout: 200,
    retryStrategy: (tries) => Math.min(tries * 100, MAX_RECONNECT_DELAY_MS),
    ...options,
  });
  let firstError: unknown;
  redis.on("error", (error) => {
    firstError ??= error;
  });
  let timer: NodeJS.Timeout | undefined;
  const silence = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error("it does not answer")), 2 * CONNECT_TIMEOUT_MS);
  });
  try {
    await Promise.race([redis.connect(), silence]);
    if (firstError) throw firstError;
    return redis;
  } catch (error) {
    redis.disconnect();
    // No `cause`: ioredis hangs the command's arguments, a password among them, on its errors.
    const reason = messageOf(firstError ?? error) || "the connection was refused";
    throw new SlotpoolError(
      "invalid_config",
      `Cannot use Redis at ${address} (${reason}). Start it, or correct the address and password.`,
    );
  } finally {
    clearTimeout(timer);
  }
}
