import { callJson, type Peer } from "@slotpool/client";
import { About } from "@slotpool/protocol";
import { version } from "../../../../package.json";
import { duration } from "../terminal/words.ts";
import { type Finding, ok, warning } from "./finding.ts";

const REPLY_TIMEOUT_MS = 5000;
const MAX_SKEW_MS = 5000;

/** Throws unless the daemon can be reached from here, and takes the key. */
export async function checkDaemon(subject: string, peer: Peer): Promise<Finding[]> {
  const beforeMs = Date.now();
  const call = { method: "GET", path: "/v1/about", timeoutMs: REPLY_TIMEOUT_MS } as const;
  const about = await callJson({ ...peer, patienceMs: 0 }, call, About);
  return [
    ok(subject, `It answers at ${peer.url}, and takes the key.`),
    ...differences(about, beforeMs, Date.now()).map((message) => warning(subject, message)),
  ];
}

/** The daemon read its clock at some time between the two that are given. */
export function differences(about: About, beforeMs: number, afterMs: number): string[] {
  const found: string[] = [];
  if (about.version !== version) {
    found.push(`It runs slotpool ${about.version}, and this is ${version}. Upgrade the older.`);
  }
  const skewMs = Math.max(beforeMs - about.nowMs, about.nowMs - afterMs);
  if (skewMs > MAX_SKEW_MS) {
    const side = about.nowMs > afterMs ? "ahead of" : "behind";
    found.push(`Its clock is ${duration(skewMs)} ${side} this machine's. Run NTP on both.`);
  }
  return found;
}
