import {
  hasCause,
  type ImageAdvice,
  type ImageContent,
  type ImageFailure,
  type ImagePeer,
  type ImageWork,
  MAX_AVOIDED_PEERS,
  messageOf,
  SlotpoolError,
} from "@slotpool/protocol";
import { EngineError } from "../engine/engine.ts";
import { LOG_BYTES } from "../engine/images/build-log.ts";
import type { Watch } from "../engine/images/transfers.ts";
import { NO_SPACE } from "../health/disk.ts";
import { awakeMs } from "../util/clock.ts";
import { pause, Scope } from "../util/waits.ts";
import type { Credentials } from "./credentials.ts";
import type { Evictor } from "./evictor.ts";
import type { Job } from "./job.ts";
import type { Maker } from "./maker.ts";
import { isOurs } from "./names.ts";
import type { PoolLink, Question } from "./pool-link.ts";
import type { Copy, Store } from "./store.ts";
import type { Turns } from "./turns.ts";
import type { ImageLogger, ImageOutcome } from "./types.ts";

/** A wait is polled at a tenth of its length so far, within these bounds. */
const POLL_MS = { least: 50, most: 1000 };
const TRANSFER_TIMEOUT_MS = 1_800_000;
const FAILURES_TO_DROP_PEER = 3;
/** If still more holders fail a node, the fault is likelier its own. */
const MAX_DROPPED_PEERS = 2;

export interface QuestParts {
  store: Store;
  maker: Maker;
  turns: Turns;
  evictor: Evictor;
  credentials: Credentials;
  pool: PoolLink | undefined;
  registry: string | undefined;
  patienceMs: number;
  logger: ImageLogger | undefined;
  /** Hears of each image that has come onto the engine. */
  onArrival(copy: Copy, outcome: ImageOutcome): void;
}

/** The steps from a job's spec to the copy that the whole pool uses. */
export class Quest {
  #copies: Copy[] = [];
  #isHit = true;
  #turn: { work: ImageWork; held: Disposable } | undefined;
  /** What the next claim tells the scheduler of the earlier steps. */
  readonly #lessons: Omit<Question, "have" | "ready"> = {};
  readonly #beganAtMs = awakeMs();
  readonly #peerFailures = new Map<string, number>();
  #peersFailSinceMs: number | undefined;
  #droppedPeers = 0;

  constructor(
    private readonly job: Job,
    private readonly parts: QuestParts,
  ) {}

  async run(): Promise<{ copy: Copy; isHit: boolean }> {
    const { job } = this;
    const { store, pool } = this.parts;
    try {
      this.#copies = await store.copiesOf(job);
      const copy = pool ? await this.#withPool(pool) : await this.#alone();
      return { copy, isHit: this.#isHit };
    } catch (error) {
      if (pool?.isWorking(job)) pool.end(job, failureOf(job, error));
      throw error;
    } finally {
      this.#leaveTurn();
    }
  }

  async #alone(): Promise<Copy> {
    if (this.#copies[0]) return this.#copies[0];
    await this.#takeTurn("make");
    return this.#arrived(await this.parts.maker.make(this.job), this.#madeAs());
  }

  async #withPool(pool: PoolLink): Promise<Copy> {
    const { job } = this;
    const last = pool.lastUsed(job.key);
    const usual = this.#copyWith(last?.contentId);
    const [best] = this.#copies;
    const wasOperators = last !== undefined && last.name === best?.name && !isOurs(last.name);
    if (wasOperators && best !== usual) this.#lessons.replaces = last.contentId;
    else if (usual && last?.isTrusted) return usual;
    for (;;) {
      const have = this.#copies.map(({ contentId, stored, origin }) => ({
        contentId,
        stored,
        origin,
      }));
      const advice = await pool.claim(job, { ...this.#lessons, have, ready: this.#turn?.work });
      const agreed = advice?.step === "use" ? this.#copyWith(advice.contentId) : undefined;
      if (advice && !agreed) {
        await this.#follow(pool, advice);
        continue;
      }
      const copy = agreed ?? this.#copyWith(last?.contentId) ?? (await this.#alone());
      pool.noteUsed(job.key, copy, agreed !== undefined);
      return copy;
    }
  }

  async #follow(pool: PoolLink, advice: ImageAdvice): Promise<void> {
    const { job } = this;
    if (advice.step === "queue") return await this.#takeTurn(advice.work);
    if (advice.step === "fail") {
      const { code, message, log } = advice.error;
      throw new SlotpoolError(code, message, { log });
    }
    this.#isHit = false;
    if (advice.step === "make") await this.#make(pool, advice.origin);
    if (advice.step === "fetch") await this.#fetch(pool, advice.content, advice.peer);
    this.#leaveTurn();
    if (advice.step !== "wait") return;
    this.#lessons.awaited = advice.maker;
    job.noteElsewhere(advice.spentMs ?? 0);
    await this.#rest();
  }

  async #make(pool: PoolLink, origin: string | undefined): Promise<void> {
    const { job } = this;
    const { maker, store, registry } = this.parts;
    pool.begin(job, { work: "make" });
    const copy = this.#arrived(await maker.make(job, origin), this.#madeAs());
    if (registry === undefined) return;
    using scope = transferScope(job);
    using watch = this.#watchRegistry(scope);
    copy.stored = await store.push(job, registry, watch).catch((error: unknown) => {
      this.#warn(error, "cannot push to the pool's registry, so peers will serve the image");
      return undefined;
    });
  }

  async #fetch(pool: PoolLink, content: ImageContent, peer: ImagePeer | undefined): Promise<void> {
    const { job } = this;
    const { store } = this.parts;
    const { contentId, stored = "" } = content;
    using scope = transferScope(job);
    pool.begin(job, { work: "fetch", source: peer && { nodeId: peer.nodeId, scope } });
    // Two nodes may share an engine.
    this.#copies = await store.copiesOf(job);
    if (this.#copyWith(contentId)) return;
    const { key } = job;
    const { signal } = scope;
    try {
      const archive = peer && (await pool.exchange.fetch(peer, key, contentId, signal));
      const copy = archive
        ? await store.load(key, archive, contentId, signal)
        : await this.#pullStored(scope, stored, contentId);
      this.#arrived({ ...copy, ...content }, peer ? "peer" : "registry");
    } catch (error) {
      job.signal.throwIfAborted();
      if (NO_SPACE.test(messageOf(error)) || (error instanceof EngineError && error.unreachable)) {
        throw new SlotpoolError("engine_failed", messageOf(error));
      }
      if (peer) return await this.#notePeerFailure(peer, error);
      this.#warn(error, "cannot pull from the pool's registry, so a peer will be asked");
      this.#lessons.skipsRegistry = true;
    }
  }

  async #pullStored(scope: Scope, stored: string, contentId: string): Promise<Copy> {
    using watch = this.#watchRegistry(scope);
    return await this.parts.store.pull({ ...watch, key: this.job.key }, stored, contentId);
  }

  /** The whole pool may be waiting, and peers can stand in for a registry that has stalled. */
  #watchRegistry({ signal }: Scope): Watch & Disposable {
    const { patienceMs } = this.parts;
    const scope = new Scope(signal);
    const stalled = (): Error => new Error(`It made no progress for ${patienceMs / 1000} s.`);
    const onProgress = (): void => void scope.abortAfter(patienceMs, stalled);
    onProgress();
    return { signal: scope.signal, onProgress, [Symbol.dispose]: () => scope[Symbol.dispose]() };
  }

  async #notePeerFailure({ nodeId, url }: ImagePeer, error: unknown): Promise<void> {
    if (hasCause(error, "not_found")) {
      this.#lessons.lacking = nodeId;
      return;
    }
    const count = (this.#peerFailures.get(nodeId) ?? 0) + 1;
    this.#peerFailures.set(nodeId, count);
    this.#peersFailSinceMs ??= awakeMs();
    if (count === 1) this.#warn(error, "cannot fetch an image from a peer");
    const isOverdue = awakeMs() - this.#peersFailSinceMs > this.parts.patienceMs;
    if (count >= FAILURES_TO_DROP_PEER && isOverdue) {
      const failure = new SlotpoolError(
        "image_pull_failed",
        `Could not fetch the image from node ${nodeId} at ${url}: ${messageOf(error)} Let nodes ` +
          "reach each other, or give them --image-registry, or --image-sharing off.",
      );
      // Dropping the last holder may change the pool's content, which a mere hint must not do.
      if (this.job.isAhead || this.#droppedPeers === MAX_DROPPED_PEERS) throw failure;
      this.#warn(failure, "giving up on a holder of an image");
      this.#droppedPeers += 1;
      this.#lessons.lacking = nodeId;
    }
    const others = (this.#lessons.avoid ?? []).filter((each) => each !== nodeId);
    this.#lessons.avoid = [...others, nodeId].slice(-MAX_AVOIDED_PEERS);
    this.#leaveTurn();
    await this.#rest();
  }

  #arrived(copy: Copy, outcome: ImageOutcome): Copy {
    this.#copies = [copy];
    this.#isHit = false;
    this.parts.onArrival(copy, outcome);
    return copy;
  }

  #madeAs(): ImageOutcome {
    return this.job.spec.kind === "build" ? "built" : "pulled";
  }

  #copyWith(contentId: string | undefined): Copy | undefined {
    return this.#copies.find((copy) => copy.contentId === contentId);
  }

  /** A turn comes before the claim to work, so that no node keeps the pool waiting in its own line. */
  async #takeTurn(work: ImageWork): Promise<void> {
    if (this.#turn?.work === work) return;
    this.#leaveTurn();
    const lane = work === "fetch" ? work : this.job.spec.kind;
    this.#turn = { work, held: await this.parts.turns.enter(lane, this.job) };
    await this.parts.evictor.room(this.job.signal);
  }

  #leaveTurn(): void {
    this.#turn?.held[Symbol.dispose]();
    this.#turn = undefined;
  }

  async #rest(): Promise<void> {
    const tenthMs = (awakeMs() - this.#beganAtMs) / 10;
    const restMs = Math.min(Math.max(tenthMs, POLL_MS.least), POLL_MS.most);
    await pause(restMs * (0.75 + Math.random() / 2), this.job.signal);
    this.job.signal.throwIfAborted();
  }

  #warn(error: unknown, message: string): void {
    const { credentials, logger } = this.parts;
    if (!this.job.signal.aborted)
      logger?.warn({ reason: credentials.redact(messageOf(error)) }, message);
  }
}

function transferScope({ signal }: Job): Scope {
  const tooLong = (): Error => new Error(`It took over ${TRANSFER_TIMEOUT_MS / 1000} s.`);
  return new Scope(signal).abortAfter(TRANSFER_TIMEOUT_MS, tooLong);
}

/** What the rest of the pool should take from a failure. One of this node's own is not passed on. */
function failureOf(job: Job, error: unknown): ImageFailure | undefined {
  if (!(error instanceof SlotpoolError)) return undefined;
  // Work ahead of need is not tried as hard, so only a broken build says anything.
  const reach: Partial<Record<string, number>> = job.isAhead
    ? {}
    : { stage_timeout: job.expiredMs, image_pull_failed: 0 };
  const upToMs = error.code === "image_build_failed" ? Number.MAX_SAFE_INTEGER : reach[error.code];
  if (upToMs === undefined) return undefined;
  const { code, message, log } = error;
  return { error: { code, message: message.slice(0, 4096), log: log?.slice(-LOG_BYTES) }, upToMs };
}
