import { isIP } from "node:net";
import { isAddressRange, isHostName, type NetworkPolicy } from "@slotpool/protocol";
import { matcherOf } from "../ranges.ts";

/**
 * Tells whether a policy lets a sandbox ask for a host, given in lower case. `*.example.com` covers
 * names at any depth below example.com, but not that name itself.
 */
export function allowerOf(policy: NetworkPolicy): (host: string) => boolean {
  if (policy === "no-network") return () => false;
  if (policy === "public")
    return (host) =>
      isAddressRange(host) ? isIP(host) !== 0 : isHostName(host.replaceAll("_", "x"));
  const { allowedHosts } = policy;
  const hasAddress = matcherOf(allowedHosts.filter(isAddressRange));
  const covers = (entry: string, name: string): boolean =>
    entry.startsWith("*.") ? name.endsWith(entry.slice(1)) : name === entry;
  return (host) =>
    isHostName(host) ? allowedHosts.some((entry) => covers(entry, host)) : hasAddress(host);
}
