import { isIPv4 } from "node:net";
import { urlAt, wildcardOf } from "@slotpool/service";
import type { Database } from "../redis/database.ts";

/** For a scheduler that listens on every address, the one from which it reaches Redis. */
export function ownUrl(listeningUrl: string, { redis }: Database): string {
  const wildcard = wildcardOf(listeningUrl);
  if (!wildcard) return listeningUrl;
  const local = redis.stream.localAddress;
  return urlAt(listeningUrl, local && (isIPv4(local) || wildcard === "any") ? local : "127.0.0.1");
}
