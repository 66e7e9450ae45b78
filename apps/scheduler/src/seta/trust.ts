import { BlockList, isIP } from "node:net";
import { SlotpoolError } from "@slotpool/protocol";

const LOOPBACK = ["127.0.0.0/8", "::1"];

/** Tells whether a socket's address is on loopback, or in one of these networks. */
export function trusting(networks: string[]): (address: string | undefined) => boolean {
  const trusted = new BlockList();
  for (const network of [...LOOPBACK, ...networks]) {
    const [, address = "", prefix] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(network) ?? [];
    const bits = isIP(address) === 6 ? 128 : 32;
    if (!isIP(address) || Number(prefix ?? bits) > bits) {
      throw new SlotpoolError(
        "invalid_config",
        `"${network}" is no network to trust. Give one such as 10.0.0.0/24, or one address.`,
      );
    }
    trusted.addSubnet(address, Number(prefix ?? bits), familyOf(address));
  }
  return (address) => address !== undefined && trusted.check(address, familyOf(address));
}

const familyOf = (address: string): "ipv4" | "ipv6" => (isIP(address) === 6 ? "ipv6" : "ipv4");
