import { setTimeout as sleep } from "node:timers/promises";
import type { Prospect } from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";
import { Chore } from "../chore.ts";
import type { Dispatcher } from "../dispatcher.ts";
import { planAhead } from "./plan-ahead.ts";
import type { UpcomingReader } from "./upcoming.ts";

/** After a plan it rests this many times as long as the plan took, or for `MAX_REST_MS`. */
const REST_FACTOR = 20;
const MAX_REST_MS = 2000;
/** A plan may have to read the store, and a report must not wait for that. */
const FRESH_PLAN_WAIT_MS = 100;

/** Keeps a recent plan of what each node should prepare. Each scheduler makes its own. */
export class Lookahead {
  readonly chore: Chore;
  private wishes: ReadonlyMap<string, Prospect[]> = new Map();
  private restsUntilMs = 0;

  constructor(
    private readonly reader: UpcomingReader,
    private readonly dispatcher: Dispatcher,
    logger: Logger,
  ) {
    this.chore = new Chore("looking ahead", () => this.round(), logger);
  }

  /** From a new plan, unless it is resting: a node would start again what was granted since. */
  async wishesFor(nodeId: string): Promise<Prospect[]> {
    if (performance.now() >= this.restsUntilMs) {
      await Promise.race([this.chore.wake(), sleep(FRESH_PLAN_WAIT_MS, undefined, { ref: false })]);
    }
    return this.wishes.get(nodeId) ?? [];
  }

  private async round(): Promise<boolean> {
    const startMs = performance.now();
    const { pool } = this.dispatcher;
    if (!pool || startMs < this.restsUntilMs) return false;
    this.restsUntilMs = startMs + MAX_REST_MS;
    this.wishes = await planAhead(pool.nodes, await this.reader.read(pool.tenantSlots));
    const endMs = performance.now();
    this.restsUntilMs = endMs + Math.min((endMs - startMs) * REST_FACTOR, MAX_REST_MS);
    return false;
  }
}
