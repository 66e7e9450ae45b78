import { readFile } from "node:fs/promises";
import { isIP } from "node:net";
import { type ConnectionOptions, createSecureContext } from "node:tls";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import type { RedisOptions } from "ioredis";

const FORM =
  /^redis(?<tls>s)?(?<sentinel>\+sentinel)?:\/\/(?:(?<login>[^/?#]*)@)?(?<hosts>[^/?#@]+)(?<path>\/[^?#@]*)?(?:\?(?<query>[^#]*))?$/;
const HOST = /^(?:\[(?<v6>[\da-fA-F:.]+)\]|(?<name>[\w.-]+))(?::(?<port>\d{1,5}))?$/;
const TLS_SETTINGS = ["ca", "cert", "key", "servername"];
const SENTINEL_SETTINGS = ["sentinel_username", "sentinel_password"];

export interface RedisAddress {
  /** Without its user, passwords or settings, which makes it fit for a message. */
  description: string;
  options: RedisOptions;
  /** Present for `rediss`. All but `servername` are paths of PEM files. */
  tls?: Partial<Record<"ca" | "cert" | "key" | "servername", string>>;
}

/** No error repeats any of `url`: in one that is malformed, a password could be anywhere. */
export function parseRedisAddress(url: string): RedisAddress {
  if (url.startsWith("/")) return { description: url, options: { path: url } };
  const { tls, sentinel, login = "", hosts, path = "", query = "" } = FORM.exec(url)?.groups ?? {};
  if (!hosts) throw malformed();
  const settings = settingsOf(query, [
    ...(tls ? TLS_SETTINGS : []),
    ...(sentinel ? SENTINEL_SETTINGS : []),
  ]);
  const [username, password] = pairOf(login, ":");
  const place = sentinel ? behindSentinels(hosts, path, settings) : alone(hosts, path);
  return {
    description: `${url.slice(0, url.indexOf("//"))}//${hosts}${path}`,
    options: { ...place, username: username || undefined, password: password || undefined },
    tls: tls ? settings : undefined,
  };
}

/** Reads the files that the address names. */
export async function tlsOptionsOf({ tls, options }: RedisAddress): Promise<RedisOptions> {
  if (!tls) return {};
  const [ca, cert, key] = await Promise.all([tls.ca, tls.cert, tls.key].map(readPem));
  // Node sends no server name by itself, and hosted services route by it.
  const servername = tls.servername ?? (isIP(options.host ?? "") ? undefined : options.host);
  const connection: ConnectionOptions = { ca, cert, key, servername };
  try {
    if (!cert !== !key) throw new Error("one comes without the other");
    createSecureContext(connection);
  } catch (error) {
    throw invalid(`Cannot use the cert and key of the Redis address (${messageOf(error)}).`);
  }
  return { tls: connection, sentinelTLS: connection, enableTLSForSentinelMode: true };
}

async function readPem(path: string | undefined): Promise<string | undefined> {
  if (path === undefined) return undefined;
  const fix = "Name a PEM file in the Redis address.";
  const text = await readFile(path, "utf8").catch((error: NodeJS.ErrnoException) => {
    throw invalid(`Cannot read ${path} (${error.code}). ${fix}`);
  });
  if (!text.includes("-----BEGIN ")) throw invalid(`${path} holds no certificate or key. ${fix}`);
  return text;
}

function alone(host: string, path: string): RedisOptions {
  if (!/^(\/\d*)?$/.test(path)) throw malformed();
  return { ...endpointOf(host, 6379), db: Number(path.slice(1)) };
}

function behindSentinels(
  hosts: string,
  path: string,
  settings: Record<string, string>,
): RedisOptions {
  const [, name, db = 0] = /^\/([^/]+)(?:\/(\d*))?$/.exec(path) ?? [];
  if (!name) throw malformed();
  return {
    sentinels: hosts.split(",").map((host) => endpointOf(host, 26379)),
    name: decoded(name),
    db: Number(db),
    sentinelUsername: settings.sentinel_username,
    sentinelPassword: settings.sentinel_password,
  };
}

function endpointOf(text: string, defaultPort: number): { host: string; port: number } {
  const { v6, name, port = defaultPort } = HOST.exec(text)?.groups ?? {};
  const host = v6 ?? name;
  if (!host || Number(port) < 1 || Number(port) > 65_535) throw malformed();
  return { host, port: Number(port) };
}

/** Not URLSearchParams, which would turn the `+` of a password into a space. */
function settingsOf(query: string, known: string[]): Record<string, string> {
  const pairs = query === "" ? [] : query.split("&").map((pair) => pairOf(pair, "="));
  if (pairs.every(([name]) => known.includes(name))) return Object.fromEntries(pairs);
  throw invalid(
    `The Redis address has an unknown setting after its "?". With rediss it takes ` +
      `${TLS_SETTINGS.join(", ")}; with +sentinel, ${SENTINEL_SETTINGS.join(" and ")}.`,
  );
}

function pairOf(text: string, separator: string): [string, string] {
  const [first = "", ...rest] = text.split(separator);
  return [decoded(first), decoded(rest.join(separator))];
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw malformed();
  }
}

const invalid = (message: string): SlotpoolError => new SlotpoolError("invalid_config", message);

const malformed = (): SlotpoolError =>
  invalid(
    "The Redis address must be redis://HOST:PORT, redis+sentinel://HOST:PORT,HOST:PORT/MASTER " +
      "(rediss for TLS) or the absolute path of a unix socket. Percent-encode any special " +
      "characters in its password.",
  );
