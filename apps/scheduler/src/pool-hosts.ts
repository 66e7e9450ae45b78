import { BlockList, isIP } from "node:net";
import type { RedisOptions } from "ioredis";
import type { Dispatcher } from "./dispatcher.ts";

const FRESH_MS = 1000;

/** What nodes close to their sandboxes anyway. */
const CLOSED = new BlockList();
for (const range of [
  "10.0.0.0/8",
  "100.64.0.0/10",
  "127.0.0.0/8",
  "172.16.0.0/12",
  "192.168.0.0/16",
  "fc00::/7",
  "::1/128",
]) {
  const [address = "", bits] = range.split("/");
  CLOSED.addSubnet(address, Number(bits), familyOf(address));
}

function familyOf(address: string): "ipv4" | "ipv6" {
  return isIP(address) === 6 ? "ipv6" : "ipv4";
}

const hostOf = (url: string): string => new URL(url).hostname.replace(/^\[|\]$/g, "");

const mayBePublic = (host: string): boolean =>
  isIP(host) ? !CLOSED.check(host, familyOf(host)) : host !== "localhost";

/** The hosts of Redis, and of a store's own S3 server. */
export function serviceHostsOf({ host, sentinels }: RedisOptions, storeAddress: string): string[] {
  const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL } = process.env;
  const endpoint = storeAddress.startsWith("s3://") && (AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL);
  const redis = [host, ...(sentinels ?? []).map((sentinel) => sentinel.host)];
  return [...redis, endpoint && hostOf(endpoint)].filter((each): each is string => Boolean(each));
}

/** The pool's own hosts, which nodes close to their sandboxes even if the addresses are public. */
export class PoolHosts {
  private hosts: string[] = [];
  private publicHostByUrl = new Map<string, string | false>();
  private freshUntilMs = 0;

  constructor(
    private readonly serviceHosts: readonly string[],
    private readonly dispatcher: Dispatcher,
  ) {}

  list(): string[] {
    if (performance.now() >= this.freshUntilMs) this.refresh();
    return this.hosts;
  }

  private refresh(): void {
    const known = this.publicHostByUrl;
    this.publicHostByUrl = new Map(
      this.dispatcher.pool?.nodes.map(({ url }) => [
        url,
        known.get(url) ?? (mayBePublic(hostOf(url)) && hostOf(url)),
      ]),
    );
    const all = [...this.serviceHosts.filter(mayBePublic), ...this.publicHostByUrl.values()];
    this.hosts = [...new Set(all)].filter((host) => host !== false).sort();
    this.freshUntilMs = performance.now() + FRESH_MS;
  }
}
