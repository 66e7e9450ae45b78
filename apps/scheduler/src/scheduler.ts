import { join } from "node:path";
import {
  createServer,
  type Daemon,
  type ListenAddress,
  type Logger,
  listen,
  type Server,
} from "@slotpool/service";
import { connectRedis, openStore } from "@slotpool/store";
import { Chore } from "./chore.ts";
import { TICK_MS, tick } from "./clock.ts";
import type { Core } from "./core.ts";
import { Dispatcher } from "./dispatcher.ts";
import { Metrics } from "./metrics.ts";
import { Database } from "./redis/database.ts";
import { Events } from "./redis/events.ts";
import { blobRoutes } from "./routes/blobs.ts";
import { poolRoutes } from "./routes/pool.ts";
import { runnerRoutes } from "./routes/runners.ts";
import { runRoutes } from "./routes/runs.ts";
import { Manifests } from "./runs/manifests.ts";
import { Outbox } from "./runs/outbox.ts";
import { Results } from "./runs/results.ts";
import { type PoolOptions, settingsOf } from "./settings.ts";

export interface SchedulerOptions extends PoolOptions {
  listen: ListenAddress;
  /** `redis://…`, `rediss://…` or the absolute path of a unix socket. */
  redisUrl: string;
  /** Holds the store, unless `storeUrl` names another. */
  dataDir: string;
  /** A folder, or `s3://bucket/prefix`. Every scheduler of a pool needs the same store. */
  storeUrl?: string;
  apiKey: string;
  logger: Logger;
}

/** Steps that undo a start, to be run last first. */
type Undo = (() => unknown)[];

/** `extend` adds routes before the server listens. What it returns is closed with the scheduler. */
export async function startScheduler(
  options: SchedulerOptions,
  extend?: (app: Server, core: Core) => Promise<Daemon>,
): Promise<Daemon & { url: string }> {
  const undo: Undo = [];
  const close = async (): Promise<void> => {
    for (let step = undo.pop(); step; step = undo.pop()) await step();
  };
  try {
    const metrics = new Metrics();
    const app = await createServer({
      ...options,
      title: "slotpool scheduler",
      metrics: metrics.registry,
    });
    const core = await startCore(options, metrics, undo);
    poolRoutes(app, core);
    runRoutes(app, core);
    runnerRoutes(app, core);
    blobRoutes(app, core.store.blobs);
    const extension = await extend?.(app, core);
    undo.push(() => extension?.close());
    undo.push(() => app.close());
    return { url: await listen(app, options.listen), close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function startCore(options: SchedulerOptions, metrics: Metrics, undo: Undo): Promise<Core> {
  const { redisUrl, logger } = options;
  const settings = settingsOf(options);
  const database = await Database.connect(redisUrl);
  undo.push(() => database.redis.disconnect());
  await database.checkEvictionPolicy();
  await tick(database);
  const store = await openStore(options.storeUrl ?? join(options.dataDir, "store"));
  undo.push(() => store.close());

  const subscriber = await connectRedis(redisUrl, { maxRetriesPerRequest: null });
  undo.push(() => subscriber.disconnect());
  const events = new Events(subscriber);
  await events.start();
  const jobs = new Outbox(database);
  undo.push(() => jobs.close());
  await jobs.waitUntilReady();

  const manifests = new Manifests(store.records);
  const results = new Results(database, store.records, manifests, metrics);
  const outbox = new Chore("posting jobs", () => jobs.post(), logger);
  const failedTickets = new Chore(
    "recording failures",
    () => results.recordFailedTickets(),
    logger,
  );
  const dispatcher = new Dispatcher({
    database,
    ...settings,
    metrics,
    logger,
    outbox,
    failedTickets,
  });
  events.on("room", () => void dispatcher.chore.wake());

  // Each tick also serves the line, which makes up for any lost event or failed round.
  const tickAndServe = async (): Promise<boolean> => {
    await tick(database);
    void dispatcher.chore.wake();
    return false;
  };
  const clock = new Chore("the pool clock", tickAndServe, logger);
  const timer = setInterval(() => void clock.wake(), TICK_MS);
  undo.push(() => {
    clearInterval(timer);
    return Promise.all(
      [clock, dispatcher.chore, outbox, failedTickets].map((chore) => chore.stop()),
    );
  });
  return { database, events, dispatcher, store, manifests, results, ...settings };
}
