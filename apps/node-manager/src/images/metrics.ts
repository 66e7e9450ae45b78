import type { ImageCounts, Images } from "@slotpool/node";
import { Counter, Gauge, type Registry } from "prom-client";

const PREFIX = "slotpool_node_image_";

export function measureImages(images: Images, registry: Registry): void {
  const registers = [registry];
  const counter = (
    name: string,
    help: string,
    read: (counts: ImageCounts) => number | Record<string, number>,
    label?: string,
  ): Counter =>
    new Counter({
      name: `${PREFIX}${name}_total`,
      help,
      labelNames: label ? [label] : [],
      registers,
      collect(): void {
        this.reset();
        const value = read(images.counts());
        if (typeof value === "number") this.inc(value);
        else for (const [each, count] of Object.entries(value)) this.labels(each).inc(count);
      },
    });
  const gauge = (name: string, help: string, read: (counts: ImageCounts) => number): Gauge =>
    new Gauge({
      name: PREFIX + name,
      help,
      registers,
      collect(): void {
        this.set(read(images.counts()));
      },
    });

  counter("preparations", "Images asked for, by outcome.", (c) => c.outcomes, "outcome");
  counter(
    "evictions",
    "Images and records of build cache that were evicted.",
    (c) => ({ image: c.evictedImages, build_cache: c.evictedCacheRecords }),
    "kind",
  );
  counter("rate_limits", "Pulls that a registry refused with 429.", (c) => c.rateLimits);
  counter("sends", "Images sent to peers.", (c) => c.sentToPeers);
  gauge("used_bytes", "Disk that the node's images and build cache take.", (c) => c.usedBytes);
  gauge("budget_bytes", "Disk that they may take.", (c) => c.budgetBytes);
}
