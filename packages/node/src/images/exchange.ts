/** A node's way to the rest of its pool. */
export interface ImageExchange {
  /** Whether a scheduler has ever taken the node's report, so that one is worth waiting for. */
  hasJoined(): boolean;
}
