import { Readable } from "node:stream";
import { Digest, Id, SlotpoolError } from "@slotpool/protocol";
import { ANY_ROLE, type Server } from "@slotpool/service";
import type { Blobs } from "@slotpool/store";
import { z } from "zod";
import type { BlobOwners } from "../access/blob-owners.ts";

const MAX_BLOB_BYTES = 16 * 1024 ** 3;

const params = z.object({ digest: Digest });

export function blobRoutes(app: Server, blobs: Blobs, owners: BlobOwners): void {
  app.head(
    "/v1/blobs/:digest",
    {
      config: { roles: ANY_ROLE },
      schema: {
        summary: "Whether a blob is stored; renews its retention",
        params,
        querystring: z.object({ tenant: Id.optional().describe("Answer as for this tenant.") }),
      },
    },
    async ({ params: { digest }, query, caller }, reply) => {
      const tenant = caller.tenant ?? query.tenant ?? null;
      const isThere = (await owners.owns(tenant, digest)) && (await blobs.touch(digest));
      return reply.status(isThere ? 200 : 404).send();
    },
  );

  app.get(
    "/v1/blobs/:digest",
    {
      exposeHeadRoute: false,
      config: { roles: ANY_ROLE },
      schema: { summary: "Download a blob", params },
    },
    async ({ params, caller }, reply) => {
      if (!(await owners.owns(caller.tenant, params.digest))) {
        throw new SlotpoolError(
          "not_found",
          `The tenant ${caller.tenant} has no blob ${params.digest}.`,
        );
      }
      // A full or read-only store can still be read.
      await blobs.touch(params.digest).catch(() => {});
      const bytes = await blobs.open(params.digest);
      return reply.type("application/octet-stream").send(bytes);
    },
  );

  app.put(
    "/v1/blobs/:digest",
    {
      config: { roles: ["client", "runner"] },
      schema: { summary: "Upload a blob", params, consumes: ["application/octet-stream"] },
    },
    async ({ params, body, headers, caller }, reply) => {
      if (!(body instanceof Readable)) {
        throw new SlotpoolError("invalid_request", "Send a blob as application/octet-stream.");
      }
      if (Number(headers["content-length"]) > MAX_BLOB_BYTES) {
        reply.header("connection", "close");
        throw tooLarge();
      }
      await blobs.put(bounded(body), params.digest);
      await owners.add(caller.tenant, params.digest);
      return reply.status(204).send();
    },
  );
}

async function* bounded(body: Readable): AsyncIterable<Buffer> {
  let bytes = 0;
  try {
    // Destroying the request would take the reply, and so the reason, with it.
    for await (const chunk of body.iterator({ destroyOnReturn: false })) {
      bytes += chunk.length;
      if (bytes > MAX_BLOB_BYTES) break;
      yield chunk;
    }
  } catch (error) {
    throw new SlotpoolError("cancelled", "The upload was cut off.", { cause: error });
  } finally {
    body.resume();
  }
  if (bytes > MAX_BLOB_BYTES) throw tooLarge();
}

const tooLarge = (): SlotpoolError =>
  new SlotpoolError("too_large", `The blob is over the limit of ${MAX_BLOB_BYTES} bytes.`);
