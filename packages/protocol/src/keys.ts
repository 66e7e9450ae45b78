import { z } from "zod";
import { Id } from "./sandbox.ts";

/** SETA's default key. It is public, so only a daemon that listens on loopback accepts it. */
export const DEVELOPMENT_KEY = "harbor-node-dev-key";

export const API_KEY_HEADER = "x-api-key";

/** Keys that change while a process runs. It sends the first, and a daemon accepts them all. */
export interface RotatingKey {
  /** A new array after each change. */
  readonly all: readonly [string, ...string[]];
}

export type ApiKey = string | RotatingKey;

export const keyToSend = (key: ApiKey): string => (typeof key === "string" ? key : key.all[0]);

export const keysOf = (key: ApiKey): RotatingKey["all"] =>
  typeof key === "string" ? [key] : key.all;

/** The key as the environment gives it; the second name is SETA's. */
export function apiKeyFrom(env: Readonly<Record<string, string | undefined>>): string {
  return env.SLOTPOOL_API_KEY || env.NODE_MANAGER_API_KEY || DEVELOPMENT_KEY;
}

export const Role = z.enum(["operator", "client", "node", "runner"]);
export type Role = z.infer<typeof Role>;

/** 32 bytes. */
const Base64Url = z.string().regex(/^[\w-]{43}$/, "must be 32 bytes in base64url");

/** What a daemon needs in order to know a key. The key cannot be had from it. */
export const KeyProof = z.object({
  /** The key's SHA-256. */
  digest: Base64Url,
  /** Checks the key's node passes. */
  publicKey: Base64Url,
});
export type KeyProof = z.infer<typeof KeyProof>;

export const KeyTerms = z.object({
  role: Role,
  /** A client is confined to it. For an operator it is only the default. */
  tenant: Id.optional(),
  name: z.string().max(200).default(""),
});

/** The body of `PUT /v1/keys/:keyId`. The key itself stays with whoever made it. */
export const NewKey = KeyTerms.extend(KeyProof.shape);
export type NewKey = z.input<typeof NewKey>;

export const KeyInfo = KeyTerms.extend({
  id: Id,
  createdAtMs: z.number(),
  revokedAtMs: z.number().optional(),
});
export type KeyInfo = z.infer<typeof KeyInfo>;

export const KeyList = z.object({ keys: z.array(KeyInfo) });

export const KnownKey = NewKey.omit({ name: true }).extend({ id: Id });
export type KnownKey = z.infer<typeof KnownKey>;

/** All that a node needs to check its callers with no scheduler at hand. */
export const KeyRing = z.object({
  /** Changes when anything else here does. */
  tag: z.string(),
  keys: z.array(KnownKey),
  /** Checks the grants of this node, and of no other. */
  grantKey: Base64Url,
});
export type KeyRing = z.infer<typeof KeyRing>;

/** The reply to `GET /v1/nodes/:nodeId/key-ring?tag=T`. It has no ring if the tag still stands. */
export const KeyRingReply = z.object({ ring: KeyRing.optional() });
