// The cryptography of keys, node passes and grants.
import {
  createHmac,
  createPrivateKey,
  createPublicKey,
  hash,
  type KeyObject,
  randomBytes,
  sign,
  timingSafeEqual,
  verify,
} from "node:crypto";
import type { KeyProof } from "./keys.ts";
import type { SlotGrant } from "./pool.ts";

const ISSUED_PREFIX = "spk_";
const PASS_PREFIX = "spp:";
/** What PKCS #8 puts before an Ed25519 seed. */
const SEED_HEADER = Buffer.from("302e020100300506032b657004220420", "hex");

export const digestOfKey = (key: string): Buffer => hash("sha256", key, "buffer");

/** A key shows its id, so that one which has leaked can be found and revoked. */
export function issueKey(): { id: string; key: string } {
  const id = randomBytes(6).toString("hex");
  return { id, key: `${ISSUED_PREFIX}${id}_${randomBytes(32).toString("hex")}` };
}

/** Whether `slotpool keys` made it. Any other is a shared key. */
export const isIssuedKey = (key: string): boolean => key.startsWith(ISSUED_PREFIX);

function signerOf(key: string): { privateKey: KeyObject; publicKey: string } {
  const seed = createHmac("sha256", key).update("slotpool node pass 1").digest();
  const der = Buffer.concat([SEED_HEADER, seed]);
  const privateKey = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
  return { privateKey, publicKey: String(createPublicKey(privateKey).export({ format: "jwk" }).x) };
}

export function proofOf(key: string): KeyProof {
  return { digest: digestOfKey(key).toString("base64url"), publicKey: signerOf(key).publicKey };
}

/**
 * Stands in for a key at one node: the key's signature of the node's id. The node can neither
 * recover the key from it nor use it anywhere else.
 */
export function nodePass(key: string, nodeId: string): string {
  const { privateKey, publicKey } = signerOf(key);
  const signature = sign(null, Buffer.from(nodeId), privateKey).toString("base64url");
  return `${PASS_PREFIX}${nodeId}:${publicKey}:${signature}`;
}

export interface NodePass {
  nodeId: string;
  publicKey: string;
  signature: string;
}

/** Checks nothing but the form. */
export function readPass(text: string): NodePass | undefined {
  if (!text.startsWith(PASS_PREFIX)) return undefined;
  const [, nodeId, publicKey, signature] = text.split(":");
  return nodeId && publicKey && signature ? { nodeId, publicKey, signature } : undefined;
}

export function isGenuine({ nodeId, publicKey, signature }: NodePass): boolean {
  const key = createPublicKey({ key: { kty: "OKP", crv: "Ed25519", x: publicKey }, format: "jwk" });
  return verify(null, Buffer.from(nodeId), key, Buffer.from(signature, "base64url"));
}

/** Covers all but the node's URL, which a holder may replace by a tunnel's. */
export function grantSignature(grant: SlotGrant, grantKey: Buffer): string {
  const { leaseId, tenant, nodeId, slot, fence, maxLifeMs, ttlMs, grantedAtMs } = grant;
  const resources = Object.entries(grant.resources)
    .filter(([, amount]) => amount !== undefined)
    .sort(([a], [b]) => (a < b ? -1 : 1));
  const terms = [leaseId, tenant, nodeId, slot, fence, maxLifeMs, ttlMs, grantedAtMs, resources];
  return createHmac("sha256", grantKey).update(JSON.stringify(terms)).digest("base64url");
}

export function isSigned(grant: SlotGrant, grantKey: Buffer): boolean {
  const given = Buffer.from(grant.signature ?? "");
  const expected = Buffer.from(grantSignature(grant, grantKey));
  return given.length === expected.length && timingSafeEqual(given, expected);
}
