import { SlotpoolError, type SpecKey } from "@slotpool/protocol";

/** Every image that a node makes or fetches has a name here, and no other. */
const REPOSITORY = "slotpool-image";
const HUB = "docker.io";

/** Holds all 128 bits of the key, so that only who has the spec can name the image. */
export function nameOf(key: SpecKey): string {
  return `${REPOSITORY}:${hexOf(key)}`;
}

export function hexOf(key: SpecKey): string {
  return Buffer.from(key, "base64url").toString("hex");
}

/** For an image that is ours and stands for no key, so that it is evicted in its turn. */
export function strayNameOf(imageId: string): string {
  return `${REPOSITORY}:old-${imageId.slice(-32)}`;
}

export function isOurs(name: string): boolean {
  return /^slotpool-image:(old-)?[0-9a-f]{32}$/.test(name);
}

export function keyOf(name: string): SpecKey | undefined {
  const hex = /^slotpool-image:([0-9a-f]{32})$/.exec(name)?.[1];
  return hex && Buffer.from(hex, "hex").toString("base64url");
}

/** Docker Hub goes by several hosts. */
export function canonicalHost(host: string): string {
  return /^((index|registry-1)\.)?docker\.io$/i.test(host) ? HUB : host.toLowerCase();
}

/** Splits a reference as Docker does, and drops its tag and digest. */
export function repositoryOf(reference: string): { host: string; path: string } {
  const [first = "", ...rest] = reference.replace(/(:[^/:@]*)?(@.*)?$/, "").split("/");
  const hasHost = rest.length > 0 && /[.:A-Z]|^localhost$/.test(first);
  const host = hasHost ? canonicalHost(first) : HUB;
  const path = (hasHost ? rest : [first, ...rest]).join("/");
  return { host, path: host === HUB ? path.replace(/^library\//, "") : path };
}

export function withDigest(reference: string, digest: string): string {
  const { host, path } = repositoryOf(reference);
  return `${host}/${path}@${digest}`;
}

export function assertPullable(reference: string): void {
  const { host, path } = repositoryOf(reference);
  if (host !== HUB || ![REPOSITORY, "slotpool-snapshot"].includes(path)) return;
  throw new SlotpoolError(
    "invalid_request",
    `Images named ${path} are the node's own. Give the image's build, or another name.`,
  );
}
