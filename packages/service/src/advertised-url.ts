import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { messageOf, NodeReport, SlotpoolError } from "@slotpool/protocol";
import { urlOf } from "./listen-address.ts";

export function checkUrl(url: string, what: string): void {
  if (!NodeReport.shape.url.safeParse(url).success) {
    throw new SlotpoolError(
      "invalid_config",
      `"${url}" cannot be ${what}. Give a URL such as http://10.0.0.5:8000.`,
    );
  }
}

/** The address families on which a server at this URL takes every address, if it does. */
export function wildcardOf(listeningUrl: string): "ipv4" | "any" | undefined {
  const { hostname } = new URL(listeningUrl);
  return hostname === "0.0.0.0" ? "ipv4" : hostname === "[::]" ? "any" : undefined;
}

/** The same server's URL, under one of its addresses. */
export function urlAt(listeningUrl: string, host: string): string {
  const { port, protocol } = new URL(listeningUrl);
  const isTls = protocol === "https:";
  return urlOf({ host, port: Number(port || (isTls ? 443 : 80)) }, isTls);
}

/** Where others reach a server at `listeningUrl`, which may name every address of this host. */
export async function reachableUrl(listeningUrl: string, schedulerUrls: string[]): Promise<string> {
  const wildcard = wildcardOf(listeningUrl);
  if (!wildcard) return listeningUrl;
  const [schedulerUrl = "", ...others] = schedulerUrls;
  try {
    const host = await addressTowards(new URL(schedulerUrl), wildcard === "ipv4" ? 4 : 0);
    return urlAt(listeningUrl, host);
  } catch (error) {
    if (others.length > 0) return reachableUrl(listeningUrl, others);
    throw new SlotpoolError(
      "scheduler_unreachable",
      `Cannot find a route from ${new URL(listeningUrl).hostname} to the scheduler at ${schedulerUrl} ` +
        `(${messageOf(error)}). Correct its address, or listen on one address alone.`,
      { cause: error },
    );
  }
}

/** Connecting a UDP socket makes the kernel choose a route, and sends nothing. */
async function addressTowards({ hostname, port }: URL, family: 0 | 4): Promise<string> {
  const remote = await lookup(hostname.replace(/^\[|\]$/g, ""), { family });
  const socket = createSocket(remote.family === 6 ? "udp6" : "udp4");
  try {
    socket.connect(Number(port || 80), remote.address);
    await once(socket, "connect");
    return socket.address().address;
  } finally {
    socket.close();
  }
}
