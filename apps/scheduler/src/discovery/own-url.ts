import { isIPv4 } from "node:net";
import { urlOf } from "@slotpool/service";
import type { Database } from "../redis/database.ts";

/** For a scheduler that listens on every address, the one from which it reaches Redis. */
export function ownUrl(listeningUrl: string, { redis }: Database): string {
  const { hostname, port, protocol } = new URL(listeningUrl);
  if (hostname !== "0.0.0.0" && hostname !== "[::]") return listeningUrl;
  const local = redis.stream.localAddress;
  const host = local && (isIPv4(local) || hostname === "[::]") ? local : "127.0.0.1";
  const isTls = protocol === "https:";
  return urlOf({ host, port: Number(port || (isTls ? 443 : 80)) }, isTls);
}
