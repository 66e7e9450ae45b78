import { z } from "zod";

export const NetworkMode = z.enum(["public", "no-network", "allowlist"]);
export type NetworkMode = z.infer<typeof NetworkMode>;

const MAX_ALLOWED_HOSTS = 256;
const LABEL = /^[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?$/;
const AddressRange = z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()]);

/** Whether this is an IP address, or a range such as 192.0.2.0/24. Firewall rules quote it as it is. */
export function isAddressRange(text: string): boolean {
  return /^[0-9a-f:./]+$/.test(text) && AddressRange.safeParse(text).success;
}

/** Takes lower case. A name that ends in a number is none: resolvers read 0x7f.1 as an address. */
export function isHostName(text: string): boolean {
  const endsInNumber = /(?:^|\.)(?:\d+|0x[0-9a-f]*)$/.test(text);
  return text.length <= 253 && !endsInNumber && text.split(".").every((part) => LABEL.test(part));
}

/** A host name, `*.` and a host name, an IP address or a range, as in Harbor's `allowed_hosts`. */
export const AllowedHost = z
  .string()
  .max(300)
  .overwrite((text) => text.trim().toLowerCase().replace(/\.$/, ""))
  .refine((text) => isAddressRange(text) || isHostName(text.replace(/^\*\./, "")), {
    error:
      "must be a host name, a wildcard such as *.example.com, an IP address or a CIDR range, " +
      "with no scheme, port or path",
  });

/** What a sandbox may reach. An empty allowlist allows nothing. */
export const NetworkPolicy = z.union([
  z.enum(["public", "no-network"]),
  z.object({ allowedHosts: z.array(AllowedHost).max(MAX_ALLOWED_HOSTS) }),
]);
export type NetworkPolicy = z.infer<typeof NetworkPolicy>;

/** The mode that a node must enforce to run this policy. */
export function modeOf(policy: NetworkPolicy): NetworkMode {
  if (typeof policy === "string") return policy;
  return policy.allowedHosts.length === 0 ? "no-network" : "allowlist";
}
