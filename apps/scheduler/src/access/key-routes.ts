import { createHash } from "node:crypto";
import {
  type ApiKey,
  DEVELOPMENT_KEY,
  Id,
  isIssuedKey,
  KeyInfo,
  KeyList,
  KeyRingReply,
  KnownKey,
  keysOf,
  NewKey,
  SlotpoolError,
} from "@slotpool/protocol";
import {
  type KeyRefresh,
  keepKeysFresh,
  type Logger,
  type Server,
  sharedKey,
} from "@slotpool/service";
import { z } from "zod";
import type { Core } from "../core.ts";
import { IssuedKeys } from "./issued-keys.ts";

interface Options extends KeyRefresh {
  apiKey: ApiKey;
  logger: Logger;
}

const params = z.object({ keyId: Id });

/** The scheduler's own key seals the pool's secret, so no client, node or runner may have it. */
export function checkSharedKey(apiKey: ApiKey): void {
  if (!keysOf(apiKey).some(isIssuedKey)) return;
  throw new SlotpoolError(
    "invalid_config",
    "A scheduler needs the pool's shared key in SLOTPOOL_API_KEY, not one from `slotpool keys`.",
  );
}

/** Opens the server to the store's keys, and serves them to operators and to nodes. */
export async function serveKeys(app: Server, core: Core, options: Options): Promise<void> {
  const { secret } = core;
  const issued = new IssuedKeys(core.store.records, options.logger);
  let ring = { tag: "", keys: [] as KnownKey[] };

  const load = async (): Promise<void> => {
    const live = (await issued.live()).map((key) => KnownKey.parse(key));
    const shared = keysOf(options.apiKey).filter(
      (key) => key !== DEVELOPMENT_KEY && !isIssuedKey(key),
    );
    const keys = [...shared.map(sharedKey), ...live];
    const tag = createHash("sha256").update(secret.id).update(JSON.stringify(keys)).digest("hex");
    if (tag !== ring.tag) app.keys.setIssued(live);
    ring = { tag, keys };
    await secret.followKeys();
  };
  await load();
  const reload = keepKeysFresh(app, load, options);

  app.put(
    "/v1/keys/:keyId",
    {
      schema: {
        summary: "Add a key, by its hashes",
        params,
        body: NewKey,
        response: { 200: KeyInfo },
      },
    },
    async ({ params, body, caller, log }) => {
      const key = await issued.create(params.keyId, body);
      log.info(
        { keyId: key.id, role: key.role, tenant: key.tenant, by: caller.keyId },
        "key added",
      );
      await reload();
      return key;
    },
  );

  app.get(
    "/v1/keys",
    { schema: { summary: "List keys, oldest first", response: { 200: KeyList } } },
    async () => ({ keys: await issued.all() }),
  );

  app.delete(
    "/v1/keys/:keyId",
    { schema: { summary: "Revoke a key", params, response: { 200: KeyInfo } } },
    async ({ params, caller, log }) => {
      const key = await issued.revoke(params.keyId).finally(reload);
      log.info({ keyId: key.id, by: caller.keyId }, "key revoked");
      return key;
    },
  );

  app.get(
    "/v1/nodes/:nodeId/key-ring",
    {
      config: { roles: ["node"] },
      schema: {
        summary: "What a node checks keys and grants against",
        params: z.object({ nodeId: Id }),
        querystring: z.object({
          tag: z.string().max(100).optional().describe("Of the ring that the node has."),
          fresh: z.stringbool().default(false).describe("Read the store first."),
        }),
        response: { 200: KeyRingReply },
      },
    },
    async ({ params, query }) => {
      if (query.fresh) await app.keys.refresh();
      if (query.tag === ring.tag) return {};
      return {
        ring: { ...ring, grantKey: secret.grantKeyOf(params.nodeId).toString("base64url") },
      };
    },
  );
}
