import { modeOf, type NetworkPolicy, SlotpoolError } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import { moveToNetwork } from "../engine/networks.ts";
import { containerNameOf } from "../labels.ts";
import type { NetworkRecord } from "./types.ts";

/** A sandbox's connection to the world, as one way of making it sees it. */
export interface Link {
  readonly networkMode: string;
  /** Where its programs should send HTTP, if not straight to the server. */
  readonly proxyUrl: string | undefined;
  readonly record: NetworkRecord;
  readonly lost: Promise<string>;
  setPolicy(policy: NetworkPolicy): Promise<void>;
  release(): Promise<void>;
}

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
