import { Readable } from "node:stream";
import { Digest, SlotpoolError } from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import type { Blobs } from "@slotpool/store";
import { z } from "zod";

const MAX_BLOB_BYTES = 16 * 1024 ** 3;

const params = z.object({ digest: Digest });

export function blobRoutes(app: Server, blobs: Blobs): void {
  app.head(
    "/v1/blobs/:digest",
    { schema: { summary: "Whether a blob is stored; renews its retention", params } },
    async ({ params }, reply) =>
      reply.status((await blobs.touch(params.digest)) ? 200 : 404).send(),
  );

  app.get(
    "/v1/blobs/:digest",
    { exposeHeadRoute: false, schema: { summary: "Download a blob", params } },
    async ({ params }, reply) => {
      // A full or read-only store can still be read.
      await blobs.touch(params.digest).catch(() => {});
      const bytes = await blobs.open(params.digest);
      return reply.type("application/octet-stream").send(bytes);
    },
  );

  app.put(
    "/v1/blobs/:digest",
    { schema: { summary: "Upload a blob", params, consumes: ["application/octet-stream"] } },
    async ({ params, body }, reply) => {
      if (!(body instanceof Readable)) {
        throw new SlotpoolError("invalid_request", "Send a blob as application/octet-stream.");
      }
      await blobs.put(bounded(body), params.digest);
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
  if (bytes > MAX_BLOB_BYTES) {
    throw new SlotpoolError("too_large", `The blob is over the limit of ${MAX_BLOB_BYTES} bytes.`);
  }
}
