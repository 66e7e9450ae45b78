import { timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import {
  API_KEY_HEADER,
  type ApiKey,
  DEVELOPMENT_KEY,
  digestOfKey,
  isGenuine,
  isIssuedKey,
  type KnownKey,
  keysOf,
  proofOf,
  type Role,
  readPass,
  SlotpoolError,
} from "@slotpool/protocol";
import { isLoopback } from "../listen-address.ts";

export interface Caller {
  keyId: string;
  role: Role;
  /** The tenant that it is confined to; null if it may act for any. */
  tenant: string | null;
  /** For a request that names none. */
  defaultTenant: string | undefined;
}

/** The id of the key that everybody knows. */
export const DEVELOPMENT_KEY_ID = "development";

export function keyIn(headers: IncomingHttpHeaders): string | undefined {
  const given = headers[API_KEY_HEADER] ?? headers.authorization?.replace(/^Bearer /i, "");
  return typeof given === "string" ? given : undefined;
}

/** A key that was not issued is an operator's. */
export function sharedKey(key: string): KnownKey {
  return {
    id: key === DEVELOPMENT_KEY ? DEVELOPMENT_KEY_ID : "shared",
    role: "operator",
    ...proofOf(key),
  };
}

/** Finds a key by a few bytes of its digest, which tell nothing of the key. */
const indexOf = (digest: Buffer): number => digest.readUIntBE(0, 6);

/** The keys that open a server. None that everybody knows opens anything but loopback. */
export class Keys {
  /** Set on a node manager, which alone takes passes. */
  nodeId: string | undefined;
  /** Asked for news when a key is unknown, since it may have just been issued. Never throws. */
  refresh: () => Promise<void> = async () => {};

  readonly #host: string;
  readonly #apiKey: ApiKey;
  readonly #added = new Map<string, string>();
  #own: readonly string[] = [];
  #issued: readonly KnownKey[] = [];
  /** Keys, and the one pass of each key once it has been verified. */
  #byDigest = new Map<number, { digest: Buffer; caller: Caller }[]>();
  #byPublicKey = new Map<string, Caller>();

  constructor(apiKey: ApiKey, host: string) {
    this.#host = host;
    this.#apiKey = apiKey;
    if (!keysOf(apiKey).every((key) => this.#isFit(key))) {
      throw new SlotpoolError(
        "invalid_config",
        `Listening on ${host} needs an API key of your own: the built-in development key is public, ` +
          "and works on loopback only. Set SLOTPOOL_API_KEY to a secret (openssl rand -hex 32 " +
          "makes one), the same for the whole pool.",
      );
    }
    this.#index();
  }

  /** Accepts one more shared key, in place of the last one with that `name`. False if it is unfit. */
  add(name: string, key: string): boolean {
    if (!this.#isFit(key)) return false;
    this.#added.set(name, key);
    this.#index();
    return true;
  }

  /** Replaces the keys that are known by their proofs alone. */
  setIssued(keys: readonly KnownKey[]): void {
    this.#issued = keys;
    this.#index();
  }

  /** Whose key or pass this is. */
  identify(given: string): Caller | undefined {
    if (typeof this.#apiKey !== "string" && this.#apiKey.all !== this.#own) this.#index();
    const digest = digestOfKey(given);
    const known = this.#byDigest
      .get(indexOf(digest))
      ?.find((each) => timingSafeEqual(each.digest, digest));
    if (known) return known.caller;

    const pass = readPass(given);
    const caller = pass && pass.nodeId === this.nodeId && this.#byPublicKey.get(pass.publicKey);
    if (!caller || !isGenuine(pass)) return undefined;
    // Whoever has a key can sign in many ways, so only so many are remembered.
    if (this.#byDigest.size < 4 * this.#byPublicKey.size) this.#remember(digest, caller);
    return caller;
  }

  /** For routes that know of no tenants, and so take an operator's key alone. */
  check(headers: IncomingHttpHeaders): "right" | "wrong" | "absent" {
    const given = keyIn(headers);
    if (given === undefined) return "absent";
    return this.identify(given)?.role === "operator" ? "right" : "wrong";
  }

  #isFit(key: string): boolean {
    return key !== "" && (key !== DEVELOPMENT_KEY || isLoopback(this.#host));
  }

  #index(): void {
    this.#own = keysOf(this.#apiKey);
    this.#byDigest = new Map();
    this.#byPublicKey = new Map();
    // A daemon's own issued key is worth what it was issued as, and no more.
    const shared = [...this.#own, ...this.#added.values()]
      .filter((key) => this.#isFit(key) && !isIssuedKey(key))
      .map(sharedKey);
    for (const { id, role, tenant, digest, publicKey } of [...shared, ...this.#issued]) {
      if (this.#byPublicKey.has(publicKey)) continue;
      const confinedTo = role === "client" ? (tenant ?? "") : null;
      const caller = { keyId: id, role, tenant: confinedTo, defaultTenant: tenant };
      this.#byPublicKey.set(publicKey, caller);
      this.#remember(Buffer.from(digest, "base64url"), caller);
    }
  }

  #remember(digest: Buffer, caller: Caller): void {
    const index = indexOf(digest);
    this.#byDigest.set(index, [...(this.#byDigest.get(index) ?? []), { digest, caller }]);
  }
}
