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

/** Where others reach a server at `listeningUrl`, which may name every address of this host. */
export async function reachableUrl(listeningUrl: string, schedulerUrls: string[]): Promise<string> {
  const { hostname, port, protocol } = new URL(listeningUrl);
  if (hostname !== "0.0.0.0" && hostname !== "[::]") return listeningUrl;
  const [schedulerUrl = "", ...others] = schedulerUrls;
  try {
    const host = await addressTowards(new URL(schedulerUrl), hostname === "0.0.0.0" ? 4 : 0);
    const isTls = protocol === "https:";
    return urlOf({ host, port: Number(port || (isTls ? 443 : 80)) }, isTls);
  } catch (error) {
    if (others.length > 0) return reachableUrl(listeningUrl, others);
    throw new SlotpoolError(
      "scheduler_unreachable",
      `Cannot find a route from ${hostname} to the scheduler at ${schedulerUrl} ` +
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
