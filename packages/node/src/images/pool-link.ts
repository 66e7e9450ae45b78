import {
  hasCause,
  IMAGE_MEMORY_MS,
  type ImageAdvice,
  type ImageClaim,
  type ImageContent,
  type ImageFailure,
  type ImageReport,
  type ImageWork,
  MAX_IMAGE_OFFERS,
  MAX_IMAGE_WORKS,
  messageOf,
  SlotpoolError,
  type SpecKey,
} from "@slotpool/protocol";
import { awakeMs } from "../util/clock.ts";
import { ignore, pause, Scope, within } from "../util/waits.ts";
import type { ImageExchange } from "./exchange.ts";
import type { Job } from "./job.ts";
import type { Copy } from "./store.ts";
import type { ImageLogger } from "./types.ts";

const REPORT_INTERVAL_MS = 2000;
const CALL_TIMEOUT_MS = 10_000;
/** With a copy in hand, a start waits no longer than this for the scheduler. */
const CHECK_TIMEOUT_MS = 2000;
/** And with none, this long, before the node makes the image by itself. */
const OUTAGE_PATIENCE_MS = 60_000;
const RETRY_MS = 500;
/** How long the pool's word on a copy, or its silence, stands without asking again. */
const TRUST_MS = { agreed: 60_000, unheard: 10_000 };
const MAX_COPIES = 4 * MAX_IMAGE_OFFERS;

type Caller = Pick<ImageClaim, "nodeId" | "architecture">;
export type Question = Omit<ImageClaim, keyof Caller | "key" | "token" | "limitMs" | "isAhead">;

interface Work {
  work: ImageWork;
  /** A transfer's peer, and what stops the transfer if that peer falls silent. */
  source?: { nodeId: string; scope: Scope };
}

interface Used {
  content: ImageContent;
  /** On this engine. */
  name: string;
  atMs: number;
  trustedUntilMs: number;
  /** Whether the pool, in its present epoch, has heard of this copy. */
  isKnown: boolean;
}

/** Asks the scheduler what to do, and keeps it told of this node's work and copies. */
export class PoolLink {
  readonly #working = new Map<Job, Work>();
  readonly #ended: ImageReport["ended"] = [];
  /** The copies that were used lately, oldest first. */
  readonly #used = new Map<SpecKey, Used>();
  readonly #timer = setInterval(() => this.#reportSoon(), REPORT_INTERVAL_MS).unref();
  #epoch: string | undefined;
  #reporting: Promise<void> = Promise.resolve();
  #isReportDue = false;

  constructor(
    readonly exchange: ImageExchange,
    private readonly caller: Caller,
    private readonly logger: ImageLogger | undefined,
  ) {}

  /** The content that was last used for a key, and whether it may be used again without asking. */
  lastUsed(key: SpecKey): { contentId: string; name: string; isTrusted: boolean } | undefined {
    const used = this.#used.get(key);
    if (!used) return undefined;
    const { content, name, trustedUntilMs } = used;
    return { contentId: content.contentId, name, isTrusted: awakeMs() < trustedUntilMs };
  }

  noteUsed(key: SpecKey, copy: Copy, isAgreed: boolean): void {
    const earlier = this.#used.get(key)?.content;
    const same = earlier?.contentId === copy.contentId ? earlier : undefined;
    const { contentId, stored = same?.stored, origin = same?.origin } = copy;
    const atMs = awakeMs();
    const trustedUntilMs = atMs + (isAgreed ? TRUST_MS.agreed : TRUST_MS.unheard);
    this.#used.delete(key);
    const content = { contentId, stored, origin };
    this.#used.set(key, { content, name: copy.name, atMs, trustedUntilMs, isKnown: isAgreed });
  }

  forget(key: SpecKey): void {
    this.#used.delete(key);
  }

  /** Undefined if the pool cannot be asked, and the node must go on alone. */
  async claim(job: Job, question: Question): Promise<ImageAdvice | undefined> {
    const { key, token, signal } = job;
    // A report that was sent before this claim must not renew work that the claim ends.
    if (this.#working.delete(job)) await within(this.#reporting, CHECK_TIMEOUT_MS);
    const mayWait = question.have.length === 0 && this.exchange.hasJoined();
    const giveUpAtMs = awakeMs() + (mayWait ? OUTAGE_PATIENCE_MS : 0);
    for (;;) {
      const claim = { ...this.caller, ...question, key, token };
      const whole = { ...claim, limitMs: job.limitMs, isAhead: job.isAhead };
      try {
        const timeoutMs = mayWait ? CALL_TIMEOUT_MS : CHECK_TIMEOUT_MS;
        return await bounded(timeoutMs, signal, (limit) => this.exchange.claim(whole, limit));
      } catch (error) {
        // The scheduler may have given work that this node never heard of.
        if (signal.aborted && question.ready) this.end(job);
        signal.throwIfAborted();
        if (hasCause(error, "scheduler_unreachable", "busy") && awakeMs() < giveUpAtMs) {
          await pause(RETRY_MS * (1 + Math.random()), signal);
          continue;
        }
        if (mayWait) this.logger?.warn({ reason: messageOf(error) }, "getting an image alone");
        return undefined;
      }
    }
  }

  /** The work is reported until the job's next claim, or until `end`. */
  begin(job: Job, work: Work): void {
    this.#working.set(job, work);
  }

  end(job: Job, failure?: ImageFailure): void {
    this.#working.delete(job);
    this.#ended.push({ key: job.key, token: job.token, failure });
    // What is dropped lapses by itself.
    this.#ended.splice(0, this.#ended.length - MAX_IMAGE_WORKS);
    this.#reportSoon();
  }

  isWorking(job: Job): boolean {
    return this.#working.has(job);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await within(this.#reporting, CHECK_TIMEOUT_MS);
  }

  /** Reports go one at a time, so that none overtakes another. */
  #reportSoon(): void {
    if (this.#isReportDue) return;
    this.#isReportDue = true;
    this.#reporting = this.#reporting.then(() => {
      this.#isReportDue = false;
      // The node's own reports say when the scheduler is away.
      return this.#report().catch(ignore);
    });
  }

  async #report(): Promise<void> {
    for (const [key, { atMs }] of this.#used) {
      if (this.#used.size <= MAX_COPIES && awakeMs() - atMs < IMAGE_MEMORY_MS) break;
      this.#used.delete(key);
    }
    if (this.#used.size + this.#working.size + this.#ended.length === 0) return;
    const offers = [...this.#used].filter(([, used]) => !used.isKnown).slice(-MAX_IMAGE_OFFERS);
    const ended = [...this.#ended];
    const report = {
      ...this.caller,
      working: [...this.#working].slice(0, MAX_IMAGE_WORKS).map(([job, { work, source }]) => {
        const { key, token, spentMs } = job;
        return { key, token, spentMs, work, source: source?.nodeId };
      }),
      ended,
      offers: offers.map(([key, { content }]) => ({ key, ...content })),
    };
    const { epoch, lostTokens, refusedKeys } = await bounded(CALL_TIMEOUT_MS, undefined, (limit) =>
      this.exchange.report(report, limit),
    );
    this.#ended.splice(0, Infinity, ...this.#ended.filter((each) => !ended.includes(each)));
    for (const [{ token }, { source }] of this.#working) {
      if (lostTokens.includes(token)) source?.scope.abort(new Error("it has left the pool"));
    }
    if (epoch !== this.#epoch) for (const used of this.#used.values()) used.isKnown = false;
    this.#epoch = epoch;
    for (const [key, used] of offers) {
      used.isKnown = true;
      if (refusedKeys.includes(key) && this.#used.get(key) === used) this.#used.delete(key);
    }
    if ([...this.#used.values()].some(({ isKnown }) => !isKnown)) this.#reportSoon();
  }
}

async function bounded<T>(
  timeoutMs: number,
  signal: AbortSignal | undefined,
  call: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  using scope = new Scope(signal).abortAfter(
    timeoutMs,
    () => new SlotpoolError("scheduler_unreachable", `No answer came in ${timeoutMs / 1000} s.`),
  );
  return await call(scope.signal);
}
