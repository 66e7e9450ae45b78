import type { CacheRecord } from "../engine/images/build-cache.ts";

/** What the engine spends on an image besides its layers, roughly. */
const IMAGE_OVERHEAD_BYTES = 16 * 1024;

/** Eviction goes down to this part of the budget, so that not every new image costs a sweep. */
const LOW_WATER = 0.9;

/** One of our names. */
export interface OwnImage {
  name: string;
  usedAtMs: number;
  isPinned: boolean;
  layers: ReadonlyMap<string, number>;
}

export interface Census {
  images: OwnImage[];
  /** The layers of images that are not ours. They are not counted, since we cannot free them. */
  foreignLayers: ReadonlySet<string>;
  /** All of the engine's. */
  cache: CacheRecord[];
  ownCacheIds: ReadonlySet<string>;
}

export type Victim = { image: string } | { cacheId: string };

/** What we use, and what to remove, in order, to be within the budget and make up the shortfall. */
export function planEviction(
  census: Census,
  { budgetBytes, shortfallBytes }: { budgetBytes: number; shortfallBytes: number },
): { usedBytes: number; victims: Victim[] } {
  const { images, foreignLayers, cache, ownCacheIds } = census;
  const users = new Map<string, number>();
  /** Adds or removes an image. Returns the bytes that come or go with it. */
  const count = ({ layers }: OwnImage, by: 1 | -1): number => {
    let changedBytes = IMAGE_OVERHEAD_BYTES;
    for (const [layer, bytes] of layers) {
      const before = users.get(layer) ?? 0;
      users.set(layer, before + by);
      if (Math.min(before, before + by) === 0 && !foreignLayers.has(layer)) changedBytes += bytes;
    }
    return changedBytes;
  };
  const looseCache = cache.filter(({ id, isHeld }) => ownCacheIds.has(id) && !isHeld);
  const usedBytes =
    images.reduce((sum, image) => sum + count(image, 1), 0) +
    looseCache.reduce((sum, { bytes }) => sum + bytes, 0);

  const cacheUse = lastUseOf(cache, ownCacheIds);
  const candidates = [
    // Children are younger, and must go before their parents.
    ...looseCache
      .sort((a, b) => b.createdAtMs - a.createdAtMs)
      .map(({ id, bytes }) => ({
        victim: { cacheId: id },
        usedAtMs: cacheUse.get(id) ?? Infinity,
        free: () => bytes,
      })),
    ...images.map((image) => ({
      victim: { image: image.name },
      usedAtMs: image.isPinned ? Infinity : image.usedAtMs,
      free: () => count(image, -1),
    })),
  ]
    .filter(({ usedAtMs }) => usedAtMs < Infinity)
    .sort((a, b) => a.usedAtMs - b.usedAtMs);

  const victims: Victim[] = [];
  const overBytes = usedBytes > budgetBytes ? usedBytes - LOW_WATER * budgetBytes : 0;
  let excessBytes = Math.max(overBytes, shortfallBytes);
  for (const { victim, free } of candidates) {
    if (excessBytes <= 0) break;
    victims.push(victim);
    excessBytes -= free();
  }
  return { usedBytes, victims };
}

/** A record is as recent as its most recent descendant, and stays while one of them must. */
function lastUseOf(cache: CacheRecord[], ownIds: ReadonlySet<string>): Map<string, number> {
  const byId = new Map(cache.map((record) => [record.id, record]));
  const lastUse = new Map<string, number>();
  const raise = (id: string, usedAtMs: number): void => {
    if ((lastUse.get(id) ?? -Infinity) >= usedAtMs) return;
    lastUse.set(id, usedAtMs);
    for (const parent of byId.get(id)?.parents ?? []) raise(parent, usedAtMs);
  };
  for (const { id, isHeld, usedAtMs } of cache) {
    raise(id, ownIds.has(id) && !isHeld ? usedAtMs : Infinity);
  }
  return lastUse;
}
