import {
  imageKeyOf,
  MAX_REPORTED_WARM,
  messageOf,
  type Prospect,
  type Resources,
  type SandboxSpec,
  type SpecKey,
  sandboxKeyOf,
  type WarmSandboxes,
} from "@slotpool/protocol";
import type { Images, ReadyImage } from "./images/types.ts";
import type { NodeLogger } from "./logger.ts";
import type { Launch } from "./room.ts";
import { Recent } from "./util/recent.ts";
import { sharedController } from "./util/waits.ts";

const TICK_MS = 250;
/** A prospect leaves the list when its lease is granted, which is before its holder comes. */
const GRACE_MS = 3000;
/** A list that the scheduler has not renewed is dropped. */
const LIST_LIFE_MS = 30_000;
const MAX_AGE_MS = 600_000;
const DEFAULT_SETUP_MS = 600_000;
/** How long an image counts as prepared, and a prospect that failed is left alone. */
const MEMORY = { maxEntries: 1024, maxAgeMs: 30_000 };

/** A sandbox that nobody has used. */
interface Entry extends Launch {
  key: SpecKey;
  match: SpecKey;
  image: ReadyImage;
  isReady: boolean;
  bornAtMs: number;
  wantedAtMs: number;
}

interface Wish {
  prospect: Prospect;
  key: SpecKey;
  imageKey: SpecKey;
  count: number;
}

interface Parts {
  images: Images;
  /** The most warm sandboxes, and the most that start at once. */
  limits(): { count: number; starts: number };
  /** Undefined if there is no room to spare. */
  start(spec: SandboxSpec, resources: Resources): Launch | undefined;
  logger: NodeLogger | undefined;
}

/**
 * Prepares images and starts sandboxes for prospects. A start gets one only if it asks for the very
 * same image, resources and spec, variables included, so it finds nothing there that it did not bring.
 */
export class WarmPool {
  #wishes: Wish[] = [];
  #wishedAtMs = 0;
  #entries: Entry[] = [];
  readonly #prepared = new Recent<ReadyImage>(MEMORY.maxEntries, MEMORY.maxAgeMs);
  readonly #failed = new Recent<true>(MEMORY.maxEntries, MEMORY.maxAgeMs);
  readonly #preparing = new Set<SpecKey>();
  readonly #closed = sharedController();
  readonly #timer = setInterval(() => this.tend(), TICK_MS).unref();

  constructor(private readonly parts: Parts) {}

  /** In place of the last list. */
  expect(prospects: readonly Prospect[]): void {
    this.#wishedAtMs = performance.now();
    this.#wishes = prospects.map((prospect) => ({
      prospect,
      key: sandboxKeyOf(prospect),
      imageKey: imageKeyOf(prospect.image),
      count: prospect.sandbox && !prospect.sandbox.privileges ? prospect.count : 0,
    }));
    this.tend();
  }

  report(): WarmSandboxes {
    const counts = new Map<SpecKey, number>();
    for (const { key } of this.#entries) counts.set(key, (counts.get(key) ?? 0) + 1);
    return [...counts].slice(0, MAX_REPORTED_WARM).map(([key, count]) => ({ key, count }));
  }

  /** A name that has come to mean other content makes its warm sandboxes useless. */
  noteImage({ id, contentId }: ReadyImage): void {
    for (const entry of this.#entries) {
      if (entry.image.id === id && entry.image.contentId !== contentId) this.#discard(entry);
    }
  }

  /** Hands one over for good, ready or still starting. */
  take(spec: SandboxSpec, resources: Resources): Launch | undefined {
    const match = this.#entries.length > 0 ? matchOf(spec, resources) : undefined;
    const fitting = this.#entries.filter(
      (entry) => entry.match === match && !entry.occupant.container.signal.aborted,
    );
    const entry = fitting.find(({ isReady }) => isReady) ?? fitting[0];
    if (!entry) return undefined;
    this.#forget(entry);
    const wish = this.#wishes.find(({ key, count }) => key === entry.key && count > 0);
    if (wish) wish.count -= 1;
    return entry;
  }

  /** Ends the one that is least likely to be used soon. False if there is none. */
  giveWay(): boolean {
    const [entry] = this.#entries.toSorted(
      (a, b) => a.wantedAtMs - b.wantedAtMs || b.bornAtMs - a.bornAtMs,
    );
    if (entry) this.#discard(entry);
    return entry !== undefined;
  }

  /** Brings what is warm closer to what is wished for. */
  tend(): void {
    if (this.#closed.signal.aborted) return;
    const nowMs = performance.now();
    if (nowMs - this.#wishedAtMs > LIST_LIFE_MS) this.#wishes = [];
    const spare = new Set(this.#entries);
    const lacking = this.#wishes.map((wish) => {
      const had = [...spare].filter(({ key }) => key === wish.key).slice(0, wish.count);
      for (const entry of had) {
        spare.delete(entry);
        entry.wantedAtMs = nowMs;
      }
      return { wish, count: wish.count - had.length };
    });
    for (const entry of this.#entries) {
      const isStale = nowMs - entry.wantedAtMs > GRACE_MS || nowMs - entry.bornAtMs > MAX_AGE_MS;
      if (isStale) this.#discard(entry);
    }
    let hasRoom = true;
    for (const { wish, count } of lacking) {
      const image = this.#imageFor(wish);
      if (!image || this.#failed.get(wish.key)) continue;
      for (let left = count; left > 0 && hasRoom; left--) hasRoom = this.#start(wish, image);
    }
  }

  close(): void {
    clearInterval(this.#timer);
    this.#closed.abort();
    for (const entry of this.#entries) this.#discard(entry);
  }

  /** Undefined until it has been prepared, which this sets going. */
  #imageFor({ prospect, imageKey }: Wish): ReadyImage | undefined {
    const image = this.#prepared.get(imageKey);
    if (image || this.#preparing.has(imageKey) || this.#failed.get(imageKey)) return image;
    this.#preparing.add(imageKey);
    const timeoutMs = prospect.setupMs ?? DEFAULT_SETUP_MS;
    void this.parts.images
      .prepare(prospect.image, { timeoutMs, signal: this.#closed.signal, ahead: true })
      .then(
        (ready) => {
          this.#prepared.set(imageKey, ready);
          this.noteImage(ready);
        },
        // Whoever comes to need the image hears why.
        () => this.#failed.set(imageKey, true),
      )
      .then(() => {
        this.#preparing.delete(imageKey);
        this.tend();
      });
    return undefined;
  }

  #start({ prospect, key }: Wish, image: ReadyImage): boolean {
    const limits = this.parts.limits();
    const starting = this.#entries.filter(({ isReady }) => !isReady).length;
    if (this.#entries.length >= limits.count || starting >= limits.starts) return false;
    const spec = { ...prospect.sandbox, image: image.id };
    const warm = this.parts.start(spec, prospect.resources);
    if (!warm) return false;
    const bornAtMs = performance.now();
    const match = matchOf(spec, prospect.resources);
    const entry = { ...warm, key, match, image, isReady: false, bornAtMs, wantedAtMs: bornAtMs };
    this.#entries = [...this.#entries, entry];
    const fail = (why: string): void => {
      if (!this.#entries.includes(entry)) return;
      this.#failed.set(key, true);
      this.#discard(entry);
      this.parts.logger?.info({ image: image.id, why }, "lost a warm sandbox");
    };
    void warm.occupant.container.ended.then(({ message }) => fail(message));
    warm.launched.then(
      () => {
        entry.isReady = true;
        this.tend();
      },
      (error: unknown) => fail(messageOf(error)),
    );
    return true;
  }

  #forget(entry: Entry): void {
    this.#entries = this.#entries.filter((other) => other !== entry);
  }

  #discard(entry: Entry): void {
    this.#forget(entry);
    entry.occupant.container.end("stopped", "The warm sandbox was not needed.");
  }
}

function matchOf({ image, ...sandbox }: SandboxSpec, resources: Resources): SpecKey {
  const spelledOut = { ...sandbox, network: sandbox.network ?? "public" };
  return sandboxKeyOf({
    image: { kind: "pull", reference: image },
    resources,
    sandbox: spelledOut,
  });
}
