import { Announcement, Id, SlotpoolError, TaskAnnouncement } from "@slotpool/protocol";
import { ownTenant, type Server } from "@slotpool/service";
import { z } from "zod";
import type { BlobOwners } from "../access/blob-owners.ts";
import { BOUNDS } from "../bounds.ts";
import type { Core } from "../core.ts";
import { MIB } from "../routes/shapes.ts";
import { refuseUnknownKeys } from "../routes/unknown-keys.ts";
import type { Scope } from "../scope.ts";
import { announcementOf } from "./batch.ts";

const PATH = "/v1/announcements/:announcementId";
const MAX_BODY_BYTES = MIB;

const params = z.object({ announcementId: Id });
/** What a person writes of it. Tasks are slow to parse twice. */
const Settings = TaskAnnouncement.extend({ tasks: z.unknown() });

/** Each tenant has ids of its own, so that none can replace or withdraw another's. */
const nameOf = (tenant: Scope, id: string): string => `${tenant ?? ""}/${id}`;

export function announcementRoutes(app: Server, { database }: Core, owners: BlobOwners): void {
  async function keep(
    scope: Scope,
    id: string,
    announcement: z.output<typeof Announcement>,
  ): Promise<void> {
    const { tenant, ttlMs, prospects } = announcement;
    const contexts = prospects.flatMap(({ image }) =>
      image.kind === "build" ? image.context : [],
    );
    const foreign = await owners.foreign(scope, contexts);
    if (foreign) {
      throw new SlotpoolError(
        "invalid_request",
        `The announcement needs the blob ${foreign}, which the tenant ${tenant} lacks. Upload it first.`,
      );
    }
    const body = JSON.stringify(announcement);
    if (Buffer.byteLength(body) > MAX_BODY_BYTES) {
      throw new SlotpoolError(
        "too_large",
        "The announced images and sandboxes take over 1 MiB to describe. Announce fewer.",
      );
    }
    if (await database.run("putAnnouncement", { name: nameOf(scope, id), tenant, ttlMs, body })) {
      return;
    }
    // Not `busy`, which clients wait out: nobody should be held up by a hint.
    throw new SlotpoolError(
      "too_large",
      `A tenant may have ${BOUNDS.tenantAnnouncements} announcements at once, and the pool ` +
        `${BOUNDS.announcements}. Withdraw one, or use its id again.`,
    );
  }

  app.put(
    PATH,
    {
      config: { roles: ["client"] },
      bodyLimit: MAX_BODY_BYTES,
      preValidation: ownTenant,
      schema: { summary: "Say what will be asked for soon", params, body: Announcement },
    },
    async ({ params: { announcementId }, body, caller }, reply) => {
      await keep(caller.tenant, announcementId, body);
      return reply.status(204).send();
    },
  );

  app.put(
    `${PATH}/tasks`,
    {
      config: { roles: ["client"] },
      // As for the run that it foretells.
      bodyLimit: 64 * MIB,
      preValidation: [ownTenant, refuseUnknownKeys(Settings)],
      schema: { summary: "Say which tasks will be submitted soon", params, body: TaskAnnouncement },
    },
    async ({ params: { announcementId }, body, caller }, reply) => {
      await keep(caller.tenant, announcementId, announcementOf(body));
      return reply.status(204).send();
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
