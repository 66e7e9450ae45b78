import { modeOf, type NetworkPolicy, SlotpoolError } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import { moveToNetwork } from "../engine/networks.ts";
import { containerNameOf } from "../labels.ts";
import type { Link, NetworkRecord } from "./types.ts";

/** What any engine can do by itself: its default bridge, or no network. `why` no more is possible. */
export function plainLink(
  engine: Engine,
  { sandboxId, policy }: NetworkRecord,
  { why, proxyUrl }: { why: string; proxyUrl: string | undefined },
): Link {
  const record = { sandboxId, policy };
  return {
    networkMode: plainNetworkOf(policy, why),
    proxyUrl,
    record,
    lost: new Promise(() => {}),
    async setPolicy(next) {
      await moveToNetwork(engine, containerNameOf(sandboxId), plainNetworkOf(next, why));
      record.policy = next;
    },
    async release() {},
  };
}

export function plainNetworkOf(policy: NetworkPolicy, why: string): "bridge" | "none" {
  const mode = modeOf(policy);
  if (mode !== "allowlist") return mode === "public" ? "bridge" : "none";
  throw new SlotpoolError(
    "unsupported_task",
    `The task asks for a network allowlist, which this node cannot enforce: ${why}.`,
  );
}

/** For an adopted sandbox whose holder cannot be used. */
export function lostLink(record: NetworkRecord, why: string): Link {
  return {
    networkMode: "none",
    proxyUrl: undefined,
    record,
    lost: Promise.resolve(why),
    setPolicy: () => Promise.reject(new SlotpoolError("sandbox_ended", why)),
    async release() {},
  };
}
