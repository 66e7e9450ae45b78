import { isAddressRange, isHostName, SlotpoolError } from "@slotpool/protocol";
import { readTrust, type Trust } from "./environment.ts";
import type { NetworkOptions } from "./types.ts";

/** `host` is a name, an address or a range. With no port, all are meant. */
export interface Endpoint {
  host: string;
  port?: number;
}

export interface UpstreamProxy extends Required<Endpoint> {
  url: string;
  /** For the Proxy-Authorization header. */
  authorization: string | undefined;
  byName: boolean;
}

export interface Settings {
  opened: Endpoint[];
  blocked: string[];
  proxy: UpstreamProxy | undefined;
  trust: Trust | undefined;
}

export async function readSettings(options: NetworkOptions): Promise<Settings> {
  const { allowAddresses = [], blockAddresses = [], proxy, proxyByName, caBundle } = options;
  const opened = allowAddresses.map(
    (text) =>
      parseEndpoint(text) ??
      refuse(
        `"${text}" is no address to allow. Give a name, an address or a range, with or without ` +
          "a port: mirror.internal, 10.0.0.5:3142, 10.1.0.0/16 or [fd00::5]:443.",
      ),
  );
  const blocked = blockAddresses.map((text) => {
    const endpoint = parseEndpoint(text);
    return endpoint && endpoint.port === undefined
      ? endpoint.host
      : refuse(
          `"${text}" is no address to block. Give a name, an address or a range, and no port.`,
        );
  });
  return {
    opened,
    blocked,
    proxy: proxy ? parseProxy(proxy, proxyByName ?? false) : undefined,
    trust: caBundle ? await readTrust(caBundle) : undefined,
  };
}

/** Reads HOST, HOST:PORT or [HOST]:PORT. */
export function parseEndpoint(text: string): Endpoint | undefined {
  const lower = text.toLowerCase();
  if (isAddressRange(lower)) return { host: lower };
  const [, bracketed, bare, digits] = /^(?:\[(.+)\]|([^:]+?)\.?)(?::(\d+))?$/.exec(lower) ?? [];
  const host = bracketed ?? bare ?? "";
  const port = digits === undefined ? undefined : Number(digits);
  const isValid = (isAddressRange(host) || isHostName(host)) && port !== 0 && (port ?? 1) < 65_536;
  return isValid ? { host, port } : undefined;
}

function parseProxy(text: string, byName: boolean): UpstreamProxy {
  try {
    const url = new URL(text);
    const endpoint = parseEndpoint(url.host);
    if (url.protocol !== "http:" || !endpoint) throw new Error("not an HTTP proxy");
    const login = decodeURIComponent(`${url.username}:${url.password}`);
    const authorization = url.username
      ? `Basic ${Buffer.from(login).toString("base64")}`
      : undefined;
    return { host: endpoint.host, port: endpoint.port ?? 80, url: text, authorization, byName };
  } catch {
    // The text may hold a password, so it is not repeated.
    return refuse("The sandboxes' proxy is not valid. Give http://[USER:PASSWORD@]HOST:PORT.");
  }
}

function refuse(message: string): never {
  throw new SlotpoolError("invalid_config", message);
}
