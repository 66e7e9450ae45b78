import { isDeepStrictEqual } from "node:util";
import type { Node } from "@slotpool/node";
import { type Logger, Membership, type Server, urlOf } from "@slotpool/service";
import type { SchedulerAddress } from "./claims.ts";
import type { State } from "./state.ts";

/** A scheduler repeats its invitation every few seconds. */
const FORGOTTEN_MS = 30_000;
const MAX_SCHEDULERS = 16;

interface Parts {
  node: Node;
  state: State;
  logger: Logger;
  /** What the operator gave this node, which no invitation replaces. */
  given: { schedulerUrl?: string; url?: string; slots?: number };
  /** Joining cuts a report short, and a start fails with its first report. So it waits for this. */
  started: Promise<unknown>;
  join(scheduler: SchedulerAddress, url: string): void;
}

/** The route by which a scheduler invites a node that its nodes.yaml lists. */
export function membershipRoute(app: Server, parts: Parts): void {
  const { node, state, logger, given, started, join } = parts;
  const heardAtMs = new Map<string, number>();
  let current: unknown;

  const schedulersWith = (inviter: string): string => {
    for (const [url, atMs] of heardAtMs) {
      if (performance.now() - atMs > FORGOTTEN_MS) heardAtMs.delete(url);
    }
    if (heardAtMs.has(inviter) || heardAtMs.size < MAX_SCHEDULERS) {
      heardAtMs.set(inviter, performance.now());
    }
    return [...heardAtMs.keys()].sort().join(",");
  };

  app.put(
    "/v1/seta/membership",
    { schema: { summary: "Join the pool whose nodes.yaml lists this node", body: Membership } },
    async ({ body, ip }, reply) => {
      await started;
      const { apiKey } = body;
      const listed = { url: body.url, slots: body.slots };
      const { schedulerUrl, url = listed.url, slots = listed.slots } = given;
      const { host = ip.replace(/^::ffff:/, ""), port, isTls } = body.scheduler;
      const inviter = urlOf({ host, port }, isTls);
      const scheduler = { url: schedulerUrl ?? schedulersWith(inviter), apiKey };
      if (!isDeepStrictEqual(current, { scheduler, listed })) {
        if (!isDeepStrictEqual(listed, { url, slots })) {
          logger.warn(
            { listed, used: { url, slots } },
            "this node's --slots or --advertise differs from the scheduler's nodes.yaml, and wins",
          );
        }
        // The pool's runners and clients call with the pool's key.
        app.keys.add("pool", apiKey);
        node.resize(slots);
        join(scheduler, url);
        await state.update({ listed });
        current = { scheduler, listed };
      }
      return reply.status(204).send();
    },
  );
}
