import { messageOf, type SpecKey } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import { listBuildCache, pruneBuildCache } from "../engine/images/build-cache.ts";
import { inspectImage, layersOf, listImages, removeImageName } from "../engine/images.ts";
import type { Disk } from "../health/disk.ts";
import { abortable, ignore, sharedController, within } from "../util/waits.ts";
import { type Census, type OwnImage, planEviction, type Victim } from "./eviction-plan.ts";
import { isOurs, keyOf } from "./names.ts";
import { findOwnCache } from "./own-cache.ts";
import type { ImageLogger } from "./types.ts";
import type { Usage } from "./usage.ts";

const CHECK_INTERVAL_MS = 250;
/** Measuring is dear, so while all seems well it waits this long after a change. */
const MEASURE_INTERVAL_MS = 60_000;
/** And after a sweep that fell short, this many times as long as the sweep took, or a second. */
const REST = { factor: 10, leastMs: 1000, mostMs: 30_000 };
/** Removing an image lets go of its cache, which only the next measurement shows. */
const MAX_PASSES = 8;
/** The longest that a new image waits for room. */
const ROOM_PATIENCE_MS = 60_000;
/** For an engine whose disk this process cannot see. */
const BLIND_BUDGET_BYTES = 50 * 2 ** 30;

interface Parts {
  engine: Engine;
  disk: Disk;
  usage: Usage;
  budgetBytes: number | undefined;
  graceMs: number;
  logger: ImageLogger | undefined;
  onEvicted(key: SpecKey): void;
}

/** Keeps our images and build cache within the budget, and the disk clear of being full. */
export class Evictor {
  readonly counts = { evictedImages: 0, evictedCacheRecords: 0, usedBytes: 0 };
  readonly budgetBytes: number;
  readonly #pins = new Map<string, number>();
  #removal: { name: string; done: Promise<unknown> } | undefined;
  /** By image id, for as long as the engine has the image. */
  #layers = new Map<string, ReadonlyMap<string, number>>();
  /** Roughly what has come since the last measurement. */
  #addedBytes = 0;
  #measureAtMs: number;
  /** Whether the last sweep ended with too little room and nothing that it could remove. */
  #isStuck = false;
  #restUntilMs = 0;
  #sweeping: Promise<void> | undefined;
  readonly #closed = sharedController();
  readonly #timer = setInterval(() => this.#check(), CHECK_INTERVAL_MS).unref();

  constructor(private readonly parts: Parts) {
    const totalBytes = parts.disk.space()?.totalBytes;
    this.budgetBytes = parts.budgetBytes ?? (totalBytes ? totalBytes / 2 : BLIND_BUDGET_BYTES);
    // A budget that is stated may have been lowered for this start.
    this.#measureAtMs = performance.now() + (parts.budgetBytes ? 0 : MEASURE_INTERVAL_MS);
  }

  pin(name: string): Disposable {
    this.#pins.set(name, (this.#pins.get(name) ?? 0) + 1);
    let isHeld = true;
    const release = (): void => {
      if (!isHeld) return;
      isHeld = false;
      const left = (this.#pins.get(name) ?? 1) - 1;
      if (left > 0) this.#pins.set(name, left);
      else this.#pins.delete(name);
    };
    return { [Symbol.dispose]: release };
  }

  /** A pin cannot stop a removal that has begun, so its holder waits this out before it looks. */
  async settled(name: string): Promise<void> {
    if (this.#removal?.name === name) await this.#removal.done;
  }

  /** Holds a new image back while room is short and is being made, so that none outruns eviction. */
  async room(signal: AbortSignal): Promise<void> {
    this.#check();
    if (!this.#sweeping || this.#isStuck || !this.#isShort(0)) return;
    await abortable(within(this.#sweeping, ROOM_PATIENCE_MS), signal);
  }

  noteGrowth(bytes: number): void {
    this.#addedBytes += bytes;
    this.#measureAtMs = Math.min(this.#measureAtMs, performance.now() + MEASURE_INTERVAL_MS);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#closed.abort();
    await this.#sweeping;
  }

  #isShort(addedBytes: number): boolean {
    const isOver = this.counts.usedBytes + addedBytes > this.budgetBytes;
    return isOver || this.parts.disk.shortfallBytes() > 0;
  }

  #check(): void {
    const beganAtMs = performance.now();
    if (this.#sweeping || beganAtMs < this.#restUntilMs) return;
    if (beganAtMs < this.#measureAtMs && !this.#isShort(this.#addedBytes)) return;
    const sweep = this.#sweep().catch((error: unknown) => {
      this.#measureAtMs = performance.now() + MEASURE_INTERVAL_MS;
      if (!this.#closed.signal.aborted) {
        this.parts.logger?.warn({ reason: messageOf(error) }, "cannot evict images");
      }
      return false;
    });
    this.#sweeping = sweep.then((isGettingOn) => {
      this.#sweeping = undefined;
      this.#isStuck = !isGettingOn;
      const nowMs = performance.now();
      const restMs = Math.max(REST.leastMs, REST.factor * (nowMs - beganAtMs));
      if (this.#isStuck) this.#restUntilMs = nowMs + Math.min(restMs, REST.mostMs);
    });
  }

  /** False if room is short, and nothing more could be removed. */
  async #sweep(): Promise<boolean> {
    const { budgetBytes, counts } = this;
    /** What a container holds is passed over, so that the next in order goes in its place. */
    const kept = new Set<string>();
    let isGettingOn = false;
    for (let pass = 0; pass < MAX_PASSES; pass++) {
      this.#addedBytes = 0;
      this.#measureAtMs = Infinity;
      const census = await this.#takeCensus(kept);
      const shortfallBytes = this.parts.disk.shortfallBytes();
      const plan = planEviction(census, { budgetBytes, shortfallBytes });
      counts.usedBytes = plan.usedBytes;
      if (plan.victims.length === 0) return !this.#isShort(0);
      const stayed = await this.#evict(plan.victims);
      for (const each of stayed) kept.add(each);
      isGettingOn = stayed.length < plan.victims.length;
      if (isGettingOn) this.#isStuck = false;
    }
    return isGettingOn;
  }

  async #takeCensus(kept: ReadonlySet<string>): Promise<Census> {
    const { engine, usage } = this.parts;
    const { signal } = this.#closed;
    const [steps, uses] = [usage.steps, usage.entries()];
    const listed = await listImages(engine, signal);
    const names = new Set(listed.flatMap((image) => image.names).filter(isOurs));
    for (const [key, use] of uses) {
      if (isOurs(use.name) && !names.has(use.name) && usage.get(key) === use) this.#forget(key);
    }
    const known = this.#layers;
    this.#layers = new Map();
    const [images, foreignLayers] = [[] as OwnImage[], new Set<string>()];
    for (const { id, names: all } of names.size > 0 ? listed : []) {
      const layers = known.get(id) ?? (await layersOf(engine, id, signal));
      this.#layers.set(id, layers);
      if (all.length === 0 || !all.every(isOurs))
        for (const key of layers.keys()) foreignLayers.add(key);
      for (const name of all.filter(isOurs)) {
        const usedAtMs =
          this.#usedAtMs(name) ?? (await inspectImage(engine, id, signal))?.taggedAtMs ?? 0;
        const isPinned = kept.has(name) || this.#isNeeded(name, usedAtMs);
        images.push({ name, layers, usedAtMs, isPinned });
      }
    }
    const records = steps.length > 0 ? await listBuildCache(engine, signal) : [];
    const { ownIds, spent } = findOwnCache(records, steps);
    usage.changeSteps([], spent);
    const cache = records.map((each) =>
      kept.has(each.id) ? { ...each, usedAtMs: Infinity } : each,
    );
    return { images, foreignLayers, cache, ownCacheIds: ownIds };
  }

  #usedAtMs(name: string): number | undefined {
    const use = this.parts.usage.get(keyOf(name) ?? "");
    return use?.name === name ? use.usedAtMs : undefined;
  }

  #isNeeded(name: string, usedAtMs = this.#usedAtMs(name) ?? 0): boolean {
    return this.#pins.has(name) || Math.abs(Date.now() - usedAtMs) < this.parts.graceMs;
  }

  /** Returns the names and ids of those that stayed. */
  async #evict(victims: Victim[]): Promise<string[]> {
    const { signal } = this.#closed;
    const cacheIds = victims.flatMap((each) => ("cacheId" in each ? [each.cacheId] : []));
    const pruned = new Set(await pruneBuildCache(this.parts.engine, cacheIds, signal));
    this.counts.evictedCacheRecords += pruned.size;
    const stayed = cacheIds.filter((id) => !pruned.has(id));
    for (const victim of victims) {
      signal.throwIfAborted();
      if ("image" in victim && !(await this.#remove(victim.image))) stayed.push(victim.image);
    }
    return stayed;
  }

  async #remove(name: string): Promise<boolean> {
    const { engine, logger } = this.parts;
    // It may have been asked for since the plan was made.
    if (this.#isNeeded(name)) return false;
    const removed = removeImageName(engine, name).then((isGone) => {
      const key = keyOf(name);
      if (isGone && key && this.parts.usage.get(key)?.name === name) this.#forget(key);
      return isGone;
    });
    this.#removal = { name, done: removed.catch(ignore) };
    if (!(await removed)) return false;
    this.counts.evictedImages += 1;
    logger?.info({ image: name }, "evicted an image");
    return true;
  }

  #forget(key: SpecKey): void {
    this.parts.usage.forget(key);
    this.parts.onEvicted(key);
  }
}
