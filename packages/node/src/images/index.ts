import { type BlobSource, imageKeyOf, SlotpoolError } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import { inspectImage } from "../engine/images.ts";
import type { Disk } from "../health/disk.ts";
import { Images as Builder } from "../images.ts";
import type { NodeLogger } from "../types.ts";
import type { ImageExchange } from "./exchange.ts";
import type { BuildSettings, ImageOptions, Images } from "./types.ts";

export type { ImageExchange } from "./exchange.ts";
export type { BuildSettings, ImageCounts, ImageOptions, Images } from "./types.ts";

export interface OpenImages {
  engine: Engine;
  nodeId: string;
  /** The engine's, as Docker names it. */
  architecture: string;
  disk: Disk;
  blobs: BlobSource;
  dataDir?: string;
  options?: ImageOptions;
  /** Without it the node makes every image itself. */
  exchange?: ImageExchange;
  forBuilds?: () => BuildSettings | Promise<BuildSettings>;
  logger?: NodeLogger;
}

export async function openImages({ engine, blobs, disk, ...rest }: OpenImages): Promise<Images> {
  const builder = new Builder(engine, blobs, disk);
  const held = new Set<string>();
  const outcomes = { hit: 0, built: 0, pulled: 0, peer: 0, registry: 0, failed: 0 };
  const zeros = { evictedImages: 0, evictedCacheRecords: 0, rateLimits: 0, sentToPeers: 0 };
  return {
    async prepare(image, options) {
      const prepared = await builder.prepare(image, options);
      const info = await inspectImage(engine, prepared.id, options.signal);
      held.add(imageKeyOf(image));
      const emulated = info?.architecture !== rest.architecture;
      return { ...prepared, contentId: info?.id ?? "", emulated };
    },
    pin: () => ({ [Symbol.dispose]: () => {} }),
    held: () => [...held].reverse().slice(0, 256),
    export: () => Promise.reject(new SlotpoolError("not_found", "The node shares no images.")),
    counts: () => ({ outcomes, ...zeros, usedBytes: 0, budgetBytes: 0 }),
    close: async () => {},
  };
}
