// What a scheduler and its node managers say to each other on behalf of SETA's clients.
import { Id, NodeCapacity, NodeReport, SlotGrant } from "@slotpool/protocol";
import { z } from "zod";

/** How long a group lasts, and how long a session does. */
export const SETA_LIFE_MS = 7_200_000;
/** The longest that a request waits. SETA's clients give up after 30 s. */
export const SETA_WAIT_MS = 25_000;
/** A claim ends once its node has gone this long without renewing it. */
export const CLAIM_TTL_MS = 300_000;

/** The body of the scheduler's `PUT /v1/seta/claims/:leaseId`. */
export const ClaimRequest = z.object({
  nodeId: Id,
  /** The names that the session's task may have in its group's id. */
  taskNames: z.array(z.string().max(255)).max(2),
});
export type ClaimRequest = z.infer<typeof ClaimRequest>;

export const ClaimReply = z.object({ grant: SlotGrant });

/** The body of a node's `PUT /v1/seta/membership`. */
export const Membership = z.object({
  /** Where the scheduler listens. With no host, at the address that the request came from. */
  scheduler: z.object({
    host: z.string().min(1).optional(),
    port: z.int().min(1).max(65_535),
    isTls: z.boolean().optional(),
  }),
  apiKey: z.string().min(1),
  url: NodeReport.shape.url,
  slots: NodeCapacity.shape.slots,
});
export type Membership = z.infer<typeof Membership>;
