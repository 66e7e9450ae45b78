import type { Store } from "@slotpool/store";
import type { PoolSecret } from "./access/pool-secret.ts";
import type { Lookahead } from "./ahead/lookahead.ts";
import type { Dispatcher } from "./dispatcher.ts";
import type { Ledgers } from "./groups/ledgers.ts";
import type { PoolHosts } from "./pool-hosts.ts";
import type { Database } from "./redis/database.ts";
import type { Events } from "./redis/events.ts";
import type { Renewals } from "./renewals.ts";
import type { Catalog } from "./runs/catalog.ts";
import type { Loader } from "./runs/loader.ts";
import type { Manifests } from "./runs/manifests.ts";
import type { Results } from "./runs/results.ts";
import type { Settings } from "./settings.ts";
import type { Importer } from "./tasks/importer.ts";

/** The parts that serve a request. Nothing that they keep in memory outweighs Redis and the store. */
export interface Core extends Settings {
  database: Database;
  events: Events;
  dispatcher: Dispatcher;
  renewals: Renewals;
  lookahead: Lookahead;
  poolHosts: PoolHosts;
  store: Store;
  secret: PoolSecret;
  manifests: Manifests;
  results: Results;
  catalog: Catalog;
  loader: Loader;
  ledgers: Ledgers;
  importer: Importer;
  /** Aborts when the scheduler begins to drain. */
  draining: AbortSignal;
}

export interface Poll {
  waitMs: number;
  signal: AbortSignal;
  /** Ends the wait early, with an answer. */
  hurry?: AbortSignal;
}
