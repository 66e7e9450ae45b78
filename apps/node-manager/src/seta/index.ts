// The routes of SETA's node manager, on top of ours.
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import { API_KEY_HEADER, DEVELOPMENT_KEY } from "@slotpool/protocol";
import {
  addFastApiRoutes,
  type Daemon,
  HttpError,
  missing,
  repeat,
  SETA_WAIT_MS,
  type Server,
} from "@slotpool/service";
import type { FastifyRequest } from "fastify";
import { type NodeManager, type NodeManagerOptions, startNodeManager } from "../node-manager.ts";
import { Builds } from "./builds.ts";
import { readCatalog } from "./catalog.ts";
import { Claims } from "./claims.ts";
import { Datasets } from "./datasets.ts";
import { membershipRoute } from "./membership.ts";
import { Replays } from "./replays.ts";
import { RequestLog } from "./request-log.ts";
import {
  collectGarbage,
  datasetRoutes,
  type Parts,
  sessionRoutes,
  upkeepRoutes,
} from "./routes.ts";
import { Sessions } from "./sessions.ts";
import { State } from "./state.ts";
import { TaskImages } from "./task-images.ts";
import { transferRoutes } from "./transfers.ts";

const GC_INTERVAL_MS = 300_000;
const RENEWAL_INTERVAL_MS = 2000;

export interface SetaNodeOptions {
  /** `NODE_MANAGER_API_KEY`, which opens the node as the pool's key does. */
  apiKey?: string;
  datasetRoot?: string;
  harborRoot?: string;
  /** A datasets.yaml. */
  datasetsFile?: string;
  hfToken?: string;
  /** `schedulerUrl` is only a guess: the node starts without it, and an invitation replaces it. */
  awaitsScheduler?: boolean;
  /** How long `POST /build` waits for the result. */
  buildWaitMs?: number;
}

export type Options = NodeManagerOptions & { seta?: SetaNodeOptions };
type Core = Parameters<NonNullable<Parameters<typeof startNodeManager>[1]>>[1];

export async function startWithSeta({ seta = {}, ...options }: Options): Promise<NodeManager> {
  const state = await State.open(options.dataDir);
  const { listed } = state.contents;
  const started: Promise<NodeManager> = startNodeManager(
    {
      ...options,
      // Until the next invitation, so that the sandboxes of every slot are adopted.
      slots: options.slots ?? listed?.slots,
      advertiseUrl: options.advertiseUrl ?? listed?.url,
      mayStartAlone: options.mayStartAlone ?? seta.awaitsScheduler,
    },
    (app, core) => serveSeta(app, { ...core, state, started }, { ...options, seta }),
  );
  return started;
}

async function serveSeta(
  app: Server,
  core: Core & { state: State; started: Promise<unknown> },
  options: Options,
): Promise<Daemon> {
  const { node, state, started } = core;
  const { seta = {}, schedulerUrl, apiKey, dataDir, logger } = options;
  const closing = new AbortController();
  const { signal } = closing;
  setMaxListeners(0, signal);
  const datasets = new Datasets({
    root: resolve(seta.datasetRoot ?? "/data/harbor/dataset"),
    catalog: await readCatalog(seta.datasetsFile),
    hfToken: seta.hfToken,
    state,
    signal,
  });
  const images = new TaskImages(node);
  const claims = new Claims({ url: schedulerUrl, apiKey });
  const sessions = new Sessions({ node, state, claims, images });
  const parts: Parts = {
    datasets,
    sessions,
    builds: new Builds(images, signal),
    replays: new Replays(dataDir ? new RequestLog(join(dataDir, "seta-requests.log")) : undefined),
    harborRoot: resolve(seta.harborRoot ?? "/tmp/harbor"),
    buildWaitMs: seta.buildWaitMs ?? SETA_WAIT_MS,
  };

  app.healthDetails.push(async () => ({
    node: hostname(),
    active_dataset: datasets.active,
    datasets: await datasets.list(),
  }));
  membershipRoute(app, {
    node,
    state,
    started,
    logger,
    given: {
      schedulerUrl: seta.awaitsScheduler ? undefined : schedulerUrl,
      url: options.advertiseUrl,
      slots: options.slots,
    },
    join(scheduler, url) {
      claims.scheduler = scheduler;
      core.join({ schedulerUrl: scheduler.url, apiKey: scheduler.apiKey, url });
    },
  });
  await addFastApiRoutes(app, keyPolicy(app, options), async (routes) => {
    datasetRoutes(routes, parts);
    sessionRoutes(routes, parts);
    upkeepRoutes(routes, parts);
    await transferRoutes(routes, sessions);
  });

  const leaseIds = (): string[] => sessions.holders().map(({ grant }) => grant.leaseId);
  repeat(() => claims.keepUp(leaseIds()), RENEWAL_INTERVAL_MS, signal);
  repeat(() => collectGarbage(parts), GC_INTERVAL_MS, signal);
  return {
    async close() {
      closing.abort();
      await Promise.all([sessions.close(), datasets.settled()]);
      await state.settled();
    },
  };
}

function keyPolicy(app: Server, { apiKey, seta }: Options): (request: FastifyRequest) => void {
  if (seta?.apiKey) app.keys.add("seta", seta.apiKey);
  // With the development key the node is on loopback, and has no secret that this would undo.
  const takesAnyKey = seta?.apiKey === "" && apiKey === DEVELOPMENT_KEY;
  return ({ headers }) => {
    const key = app.keys.check(headers);
    if (key === "absent") throw new HttpError(422, [missing(["header", API_KEY_HEADER])]);
    if (key === "wrong" && !takesAnyKey) {
      throw new HttpError(403, "Invalid API key. Send the one that this node was started with.");
    }
  };
}
