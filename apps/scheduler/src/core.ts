import type { Store } from "@slotpool/store";
import type { Dispatcher } from "./dispatcher.ts";
import type { Database } from "./redis/database.ts";
import type { Events } from "./redis/events.ts";
import type { Manifests } from "./runs/manifests.ts";
import type { Results } from "./runs/results.ts";

/** The parts that serve a request. Nothing that they keep in memory outweighs Redis and the store. */
export interface Core {
  database: Database;
  events: Events;
  dispatcher: Dispatcher;
  store: Store;
  manifests: Manifests;
  results: Results;
  leaseTtlMs: number;
}

export interface Poll {
  waitMs: number;
  signal: AbortSignal;
}
