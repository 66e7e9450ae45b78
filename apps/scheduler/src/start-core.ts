import { join } from "node:path";
import type { Logger } from "@slotpool/service";
import { connectRedis, openStore } from "@slotpool/store";
import { PoolSecret } from "./access/pool-secret.ts";
import { Lookahead } from "./ahead/lookahead.ts";
import { UpcomingReader } from "./ahead/upcoming.ts";
import { Chore } from "./chore.ts";
import { TICK_MS, tick } from "./clock.ts";
import type { Core } from "./core.ts";
import { Dispatcher } from "./dispatcher.ts";
import { Ledgers } from "./groups/ledgers.ts";
import type { Metrics } from "./metrics.ts";
import { PoolHosts, serviceHostsOf } from "./pool-hosts.ts";
import { Recovery } from "./recovery.ts";
import { Database } from "./redis/database.ts";
import { Events } from "./redis/events.ts";
import { Renewals } from "./renewals.ts";
import { Catalog } from "./runs/catalog.ts";
import { Loader } from "./runs/loader.ts";
import { type Manifest, Manifests } from "./runs/manifests.ts";
import { Outbox } from "./runs/outbox.ts";
import { Results } from "./runs/results.ts";
import { Retention } from "./runs/retention.ts";
import { Sealer } from "./runs/sealer.ts";
import { type CoreOptions, settingsOf } from "./settings.ts";
import { storeIdOf } from "./store-id.ts";
import { Importer } from "./tasks/importer.ts";

const RECONCILE_EVERY_MS = 30_000;
const MAX_SWEEP_EVERY_MS = 3_600_000;

/** Steps that undo a start, to be run last first. */
export type Undo = (() => unknown)[];

export async function startCore(
  options: CoreOptions & { metrics: Metrics; draining: AbortSignal },
  undo: Undo,
): Promise<Core> {
  const { redisUrl, logger, metrics, draining } = options;
  const settings = settingsOf(options);
  const database = await Database.connect(redisUrl);
  undo.push(() => database.redis.disconnect());
  await database.checkEvictionPolicy();
  const address = options.storeUrl ?? join(options.dataDir, "store");
  const store = await openStore(address);
  undo.push(() => store.close());

  const { records } = store;
  database.store = { id: await storeIdOf(records), address };
  const manifests = new Manifests(records);
  const secret = await PoolSecret.open(records, options.apiKey, logger);
  const catalog = new Catalog(records, new Sealer(secret.bytes), logger);
  const onChange = (runId: string, manifest: Manifest): void => ledgers.noteChange(runId, manifest);
  const parts = { database, records, manifests, catalog, onChange, logger };
  const results = new Results({ ...parts, metrics });
  const loader = new Loader(parts);
  const ledgers: Ledgers = new Ledgers({ ...parts, results }, logger);
  undo.push(() => ledgers.chore.stop());
  const recovery = new Recovery(database, records, loader, logger);
  while (await recovery.round());
  const rebuild = new Chore("rebuilding the pool", () => recovery.round(), logger);
  database.onLoss = () => rebuild.wake();

  const subscriber = await connectRedis(redisUrl, { maxRetriesPerRequest: null });
  undo.push(() => subscriber.disconnect());
  const events = new Events(subscriber);
  await events.start();
  const jobs = new Outbox(database);
  undo.push(() => jobs.close());
  await jobs.waitUntilReady();

  const outbox = new Chore("posting jobs", () => jobs.post(), logger);
  const failedTickets = new Chore(
    "recording failures",
    () => results.recordFailedTickets(),
    logger,
  );
  const dispatcher = new Dispatcher({
    database,
    events,
    manifests,
    ...settings,
    metrics,
    logger,
    outbox,
    failedTickets,
  });
  events.on("room", () => void dispatcher.chore.wake());
  undo.push(() => stopAll([rebuild, dispatcher.chore, outbox, failedTickets]));
  // So that the first node to report hears of the pool as it is.
  await dispatcher.chore.wake();
  const upcoming = new UpcomingReader(database, manifests, settings.quotas);
  const lookahead = new Lookahead(upcoming, dispatcher, logger);
  undo.push(() => lookahead.chore.stop());
  const importer = new Importer(store.blobs, options.tasks);
  undo.push(() => importer.close());

  const core = {
    database,
    events,
    dispatcher,
    renewals: new Renewals(database, settings.leaseTtlMs),
    lookahead,
    poolHosts: new PoolHosts(serviceHostsOf(database.redis.options, address), dispatcher),
    store,
    secret,
    manifests,
    results,
    catalog,
    loader,
    ledgers,
    importer,
    draining,
    ...settings,
  };
  undo.push(startClock(core, logger));
  return core;
}

/** Starts the work that time brings, and returns the way to stop it. */
function startClock(core: Core, logger: Logger): () => Promise<unknown> {
  const { database, dispatcher, store, catalog, loader, ledgers, retentionMs } = core;
  const stopped = new AbortController();
  const retention = new Retention(database, store, stopped.signal);
  const tickAndServe = async (): Promise<boolean> => {
    const { abandoned } = await tick(database);
    // Serving the line at each tick makes up for any lost event or failed round.
    void dispatcher.chore.wake();
    void ledgers.chore.wake();
    // The clock must not wait for the store. A run whose note is lost is abandoned again.
    for (const { runId, message } of abandoned)
      catalog.noteCancelled(runId, { message }).catch(() => {});
    return false;
  };
  const inTurns = (name: string, everyMs: number, work: () => Promise<void>): Chore => {
    const round = async (): Promise<boolean> => {
      if (await database.run("takeTurn", { name, everyMs })) await work();
      return false;
    };
    return new Chore(name, round, logger);
  };
  const chores = [
    new Chore("the pool clock", tickAndServe, logger),
    inTurns("reconciliation", RECONCILE_EVERY_MS, () => loader.reconcile()),
    inTurns("retention", Math.min(retentionMs / 4, MAX_SWEEP_EVERY_MS), () =>
      retention.sweep(Date.now() - retentionMs),
    ),
  ];
  const timer = setInterval(() => {
    for (const chore of chores) void chore.wake();
  }, TICK_MS);
  return () => {
    clearInterval(timer);
    stopped.abort();
    return stopAll(chores);
  };
}

const stopAll = (chores: Chore[]): Promise<unknown> =>
  Promise.all(chores.map((chore) => chore.stop()));
