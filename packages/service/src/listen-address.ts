import { isIPv4 } from "node:net";
import { SlotpoolError } from "@slotpool/protocol";

export interface ListenAddress {
  host: string;
  /** 0 takes any free port. */
  port: number;
}

/** Reads `HOST:PORT`, with an IPv6 host in brackets. */
export function parseListenAddress(text: string): ListenAddress {
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+)):(\d{1,5})$/.exec(text) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || Number(port) > 65_535) {
    throw new SlotpoolError(
      "invalid_config",
      `Cannot listen on "${text}". Give HOST:PORT, such as 127.0.0.1:8000.`,
    );
  }
  return { host, port: Number(port) };
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || (isIPv4(host) && host.startsWith("127."));
}

export function urlOf({ host, port }: ListenAddress, isTls = false): string {
  return `${isTls ? "https" : "http"}://${host.includes(":") ? `[${host}]` : host}:${port}`;
}
