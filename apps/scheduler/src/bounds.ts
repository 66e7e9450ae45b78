/** The bounds that the Lua scripts enforce. Every script has them as `BOUNDS`. */
export const BOUNDS = {
  /** A node or runner that is silent for longer gets no work. */
  silentMs: 8000,
  /** How long the id of an ended lease stays spent, in real time. */
  endedLeaseMs: 300_000,
  /** After a loss of Redis nothing is granted for this long. Holders and nodes report every 2 s. */
  settleMs: 5000,
  /** For this long after it, leases are adopted and nodes are awaited. */
  recoveryMs: 60_000,
  /** How long a retry waits for another node than the one that failed it. */
  avoidMs: 30_000,
  /** How long room is kept for a run that is being stored. */
  admissionMs: 60_000,
  /** How long a renewal may trust what an earlier one read of a lease. */
  plainMs: 300_000,
  waitingLeases: 100_000,
  liveRuns: 10_000,
  /** Different demands in the line. Each plan looks at all of them. */
  lanes: 1000,
  announcements: 256,
  tenantAnnouncements: 32,
} as const;

export const MAX_LEASE_LIFE_MS = 86_400_000;
