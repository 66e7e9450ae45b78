import { MetricsTarget, SlotpoolError, TargetGroups } from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import { z } from "zod";
import type { Core } from "../core.ts";
import { list, script } from "../redis/script.ts";
import putTargetLua from "./lua/put-target.lua?raw";

/** A daemon that has died stays a target this long, so that Prometheus sees it down. */
const TTL_MS = 600_000;
const MAX_TARGETS = 20_000;

const PUT = script<{ url: string; target?: string; ttlMs: number; maxTargets: number }>(
  putTargetLua,
)(z.boolean());
const READ = script<object>('return redis.call("HVALS", key.targets)')(list(z.string()));

export async function putTarget({ database }: Core, target: MetricsTarget): Promise<void> {
  const args = {
    url: target.url,
    target: target.token ? JSON.stringify(target) : undefined,
    ttlMs: TTL_MS,
    maxTargets: MAX_TARGETS,
  };
  if (await database.runScript("putTarget", PUT, args)) return;
  throw new SlotpoolError("too_large", `A pool lists at most ${MAX_TARGETS} daemons' metrics.`);
}

export function discoveryRoutes(app: Server, core: Core): void {
  const config = { roles: ["node", "runner"] } as const;

  app.put(
    "/v1/targets",
    { config, schema: { summary: "Say where a daemon's metrics are", body: MetricsTarget } },
    async ({ body }, reply) => {
      await putTarget(core, body);
      return reply.status(204).send();
    },
  );

  app.get(
    "/v1/targets",
    {
      config: { roles: ["node"] },
      schema: { summary: "Service discovery for Prometheus", response: { 200: TargetGroups } },
    },
    async () => {
      const stored = await core.database.runScript("readTargets", READ, {});
      return stored.sort().map((json) => groupOf(MetricsTarget.parse(JSON.parse(json))));
    },
  );
}

function groupOf({ daemon, url, node, token = "" }: MetricsTarget): TargetGroups[number] {
  const { protocol, host, pathname } = new URL(url);
  return {
    targets: [host],
    labels: {
      daemon,
      ...(node && { node }),
      __scheme__: protocol.slice(0, -1),
      __metrics_path__: `${pathname.replace(/\/$/, "")}/metrics`,
      __param_token: token,
    },
  };
}
