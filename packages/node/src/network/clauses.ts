// Which addresses are open to a sandbox, as one list from which both the kernel's rules and the
// gateway's checks are made.
import { isIP } from "node:net";
import { matcherOf } from "./ranges.ts";
import type { Endpoint } from "./settings.ts";

/** The first that matches decides. What none matches is open. */
export interface Clause {
  isOpen: boolean;
  ranges: string[];
  port?: number | undefined;
}

/** With every name resolved. */
export interface Surroundings {
  opened: Endpoint[];
  /** The host, its bridge, the pool's machines, and what the operator has blocked. */
  guarded: string[];
  proxy: Endpoint[];
}

/** Loopback, and where clouds serve metadata and credentials. */
const ALWAYS_GUARDED = [
  "0.0.0.0/8",
  "127.0.0.0/8",
  "169.254.0.0/16",
  "100.100.100.200", // Alibaba Cloud
  "168.63.129.16", // Azure
  "192.0.0.192", // Oracle Cloud
  "::/127",
  "::ffff:0:0/96",
  "fe80::/10",
  "fd00:ec2::/32", // AWS
  "fd20:ce::254", // Google Cloud
];

const NOT_PUBLIC = [
  "10.0.0.0/8",
  "100.64.0.0/10",
  "172.16.0.0/12",
  "192.0.0.0/24",
  "192.168.0.0/16",
  "198.18.0.0/15",
  "224.0.0.0/3",
  // All of IPv6 but its global unicast range,
  "::/3",
  "4000::/2",
  "8000::/1",
  // and from that Teredo and 6to4, which carry any IPv4 address.
  "2001::/32",
  "2002::/16",
];
const isNotPublic = matcherOf(NOT_PUBLIC);

export function clausesOf({ opened, guarded, proxy }: Surroundings): Clause[] {
  const clauses = (isOpen: boolean, endpoints: Endpoint[]): Clause[] =>
    endpoints.map(({ host, port }) => ({ isOpen, ranges: [host], port }));
  const openedAddresses = opened.filter(({ host }) => isIP(host));
  const openedRanges = opened.filter(({ host }) => !isIP(host));
  const isInOpenedRange = matcherOf(openedRanges.map(({ host }) => host));
  // Private addresses come and go, and each change of the list rewrites every sandbox's rules.
  const exposed = guarded.filter((each) => !isNotPublic(each) || isInOpenedRange(each));
  return [
    // It would fetch whatever it is asked for, so sandboxes reach it only through their gateway.
    ...clauses(false, proxy),
    // What is guarded opens only by its own address, never as a part of a range.
    ...clauses(true, openedAddresses),
    { isOpen: false, ranges: [...ALWAYS_GUARDED, ...exposed] },
    ...clauses(true, openedRanges),
    { isOpen: false, ranges: NOT_PUBLIC },
  ];
}

/** `opened` is by the operator, and `public` by default. */
export type Verdict = "closed" | "opened" | "public";

export function judgeOf(clauses: Clause[]): (address: string, port: number) => Verdict {
  const matchers = clauses.map((clause) => ({ ...clause, has: matcherOf(clause.ranges) }));
  return (address, port) => {
    const clause = matchers.find((each) => (each.port ?? port) === port && each.has(address));
    if (clause) return clause.isOpen ? "opened" : "closed";
    return isIP(address) ? "public" : "closed";
  };
}
