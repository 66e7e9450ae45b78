import { Announcement, Id, SlotpoolError } from "@slotpool/protocol";
import { ownTenant, type Server } from "@slotpool/service";
import { z } from "zod";
import type { BlobOwners } from "../access/blob-owners.ts";
import { BOUNDS } from "../bounds.ts";
import type { Core, Scope } from "../core.ts";

const PATH = "/v1/announcements/:announcementId";
const MAX_BODY_BYTES = 1024 * 1024;

const params = z.object({ announcementId: Id });

/** Each tenant has ids of its own, so that none can replace or withdraw another's. */
const nameOf = (tenant: Scope, id: string): string => `${tenant ?? ""}/${id}`;

export function announcementRoutes(app: Server, { database }: Core, owners: BlobOwners): void {
  app.put(
    PATH,
    {
      config: { roles: ["client"] },
      bodyLimit: MAX_BODY_BYTES,
      preValidation: ownTenant,
      schema: { summary: "Say what will be asked for soon", params, body: Announcement },
    },
    async ({ params: { announcementId }, body, caller }, reply) => {
      const { tenant, ttlMs } = body;
      const contexts = body.prospects.flatMap(({ image }) =>
        image.kind === "build" ? image.context : [],
      );
      const foreign = await owners.foreign(caller.tenant, contexts);
      if (foreign) {
        throw new SlotpoolError(
          "invalid_request",
          `The announcement needs the blob ${foreign}, which the tenant ${tenant} lacks. Upload it first.`,
        );
      }
      const name = nameOf(caller.tenant, announcementId);
      if (
        await database.run("putAnnouncement", { name, tenant, ttlMs, body: JSON.stringify(body) })
      ) {
        return reply.status(204).send();
      }
      // Not `busy`, which clients wait out: nobody should be held up by a hint.
      throw new SlotpoolError(
        "too_large",
        `A tenant may have ${BOUNDS.tenantAnnouncements} announcements at once, and the pool ` +
          `${BOUNDS.announcements}. Withdraw one, or use its id again.`,
      );
    },
  );

  app.delete(
    PATH,
    { config: { roles: ["client"] }, schema: { summary: "Withdraw an announcement", params } },
    async ({ params: { announcementId }, caller }, reply) => {
      await database.run("dropAnnouncement", { name: nameOf(caller.tenant, announcementId) });
      return reply.status(204).send();
    },
  );
}
