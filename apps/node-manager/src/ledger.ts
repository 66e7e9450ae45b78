import { createHash } from "node:crypto";
import { type Cause, SlotpoolError } from "@slotpool/protocol";
import type { Retention } from "./retention.ts";

const MAX_SPENT_IDS = 4096;

/** What one request set going. It does not depend on that request's connection. */
export interface Work {
  /** Settles when only a repeated request could still need it. */
  readonly over: Promise<unknown>;
  /** The memory that it holds once it is over, if that can be much. */
  readonly bytes?: number;
  cancel?(): Promise<void>;
}

/** The most work that may be unfinished at once, and the cause with which more is refused. */
export interface Limit {
  unfinished: number;
  cause: Cause;
}

/**
 * Does each piece of work once, however often its id is sent. Finished work is kept for as long as
 * the retention allows, and then its bare id, among the latest `MAX_SPENT_IDS`.
 */
export class Ledger<W extends Work> {
  readonly #kept = new Map<string, { fingerprint: string | undefined; work: W }>();
  /** Oldest first. */
  readonly #spent = new Map<string, "finished" | "cancelled">();
  #unfinished = 0;

  constructor(
    private readonly noun: string,
    private readonly retention: Retention,
    private readonly limit: Limit,
    /** Whether some ids were used that it does not know, as after a restart. */
    private hasForgotten = false,
  ) {}

  /**
   * The work with this id, begun if it is new. `repeat` says that the id was sent before, so that
   * an unknown one may be one that was forgotten.
   */
  join(id: string, request: unknown, begin: () => W, repeat = false): W {
    const fingerprint = createHash("sha256").update(JSON.stringify(request)).digest("base64");
    const kept = this.#kept.get(id);
    if (kept && (kept.fingerprint ?? fingerprint) === fingerprint) return kept.work;
    if (kept) {
      throw new SlotpoolError("conflict", `Another ${this.noun} has the id ${id}. Use a new id.`);
    }
    this.#checkNew(id, repeat);

    const work = begin();
    this.#keep(id, work, fingerprint);
    return work;
  }

  /** Takes in work from before a restart, whose request is no longer known. */
  adopt(id: string, work: W): void {
    this.#keep(id, work, undefined);
  }

  knows(id: string): boolean {
    return this.#kept.has(id) || this.#spent.has(id);
  }

  find(id: string): W | undefined {
    return this.#kept.get(id)?.work;
  }

  /** A cancellation can overtake its request, which then never begins. */
  async cancel(id: string): Promise<void> {
    const work = this.find(id);
    if (work) await work.cancel?.();
    else if (!this.#spent.has(id)) this.#spend(id, "cancelled");
  }

  #keep(id: string, work: W, fingerprint: string | undefined): void {
    this.#kept.set(id, { fingerprint, work });
    this.#unfinished++;
    const retire = (): void => this.#retire(id, work.bytes ?? 0);
    work.over.then(retire, retire);
  }

  #checkNew(id: string, repeat: boolean): void {
    const spent = this.#spent.get(id);
    if (spent === "finished" || (repeat && this.hasForgotten)) {
      throw new SlotpoolError(
        "command_cut",
        `The node no longer knows what became of the ${this.noun} ${id}, and will not repeat it.`,
      );
    }
    if (spent === "cancelled") {
      throw new SlotpoolError("cancelled", `The ${this.noun} ${id} was cancelled before it began.`);
    }
    if (this.#unfinished >= this.limit.unfinished) {
      throw new SlotpoolError(
        this.limit.cause,
        `${this.#unfinished} ${this.noun}s are under way, which is the limit. End some first.`,
      );
    }
  }

  #retire(id: string, bytes: number): void {
    this.#unfinished--;
    this.retention.keep(bytes, () => {
      this.#kept.delete(id);
      this.#spend(id, "finished");
    });
  }

  #spend(id: string, how: "finished" | "cancelled"): void {
    this.#spent.set(id, how);
    for (const oldest of this.#spent.keys()) {
      if (this.#spent.size <= MAX_SPENT_IDS) break;
      this.#spent.delete(oldest);
      this.hasForgotten = true;
    }
  }
}
