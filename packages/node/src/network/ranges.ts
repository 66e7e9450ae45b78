import { BlockList, isIP } from "node:net";

export const isSix = (range: string): boolean => range.includes(":");

/** Tells whether an address is one of these addresses, or in one of these ranges. */
export function matcherOf(ranges: readonly string[]): (address: string) => boolean {
  // Two lists, since one would also match an IPv4 address by its IPv6 form, as the kernel does not.
  const lists = { ipv4: new BlockList(), ipv6: new BlockList() };
  for (const range of ranges) {
    const [address = "", bits] = range.split("/");
    const family = isSix(range) ? "ipv6" : "ipv4";
    lists[family].addSubnet(address, Number(bits ?? (isSix(range) ? 128 : 32)), family);
  }
  return (address) => {
    const family = isSix(address) ? "ipv6" : "ipv4";
    return isIP(address) !== 0 && lists[family].check(address, family);
  };
}

/** Clears the host's bits, so that every address on a bridge gives the same range. */
export function networkOf(range: string): string {
  const [address = "", bits = ""] = range.split("/");
  const [separator, width, radix] = isSix(address) ? [":", 16, 16] : [".", 8, 10];
  const zeros = ":0".repeat(Math.max(0, 8 - address.split(":").filter(Boolean).length));
  const parts = address.replace("::", `${zeros}:`).split(separator).filter(Boolean);
  const masked = parts.map((part, index) => {
    const dropped = Math.min(width, Math.max(0, (index + 1) * width - Number(bits)));
    return ((Number.parseInt(part, radix) >> dropped) << dropped).toString(radix);
  });
  return `${masked.join(separator)}/${bits}`;
}
