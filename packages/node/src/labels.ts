export const LABELS = {
  node: "slotpool.node",
  lease: "slotpool.lease",
  sandbox: "slotpool.sandbox",
  /** An ephemeral node's containers also name the process that they do not outlive. */
  ownerHost: "slotpool.owner-host",
  ownerProcess: "slotpool.owner-process",
} as const;

export const SNAPSHOT_REPOSITORY = "slotpool-snapshot";

export const containerNameOf = (sandboxId: string): string => `slotpool-${sandboxId}`;
