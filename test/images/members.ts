// The part of a node manager that deals in images, on an engine of the test's own.
import { randomUUID } from "node:crypto";
import { SchedulerClient } from "@slotpool/client";
import type { ImageSpec } from "@slotpool/protocol";
import { createMetrics, createServer, listen } from "@slotpool/service";
import { onTestFinished } from "vitest";
import { imageExchangeOf, serveImages } from "../../apps/node-manager/src/images/index.ts";
import { connectEngine } from "../../packages/node/src/engine/engine.ts";
import { Disk } from "../../packages/node/src/health/disk.ts";
import { type ImageOptions, openImages } from "../../packages/node/src/images/index.ts";
import type { OwnEngine } from "../node-manager/own-engine.ts";
import { startProxy } from "../node-manager/proxy.ts";
import { blobs } from "../support/node.ts";
import { API_KEY, logger, type Rig } from "../support/scheduler.ts";

export type Member = Awaited<ReturnType<typeof join>>;

export async function join(rig: Rig, own: OwnEngine, options: ImageOptions) {
  const nodeId = `node-${randomUUID()}`;
  const { engine, host, dataFolder } = await connectEngine(own.host);
  const { architecture } = host;
  const uplink = await startProxy(rig.url);
  const scheduler = new SchedulerClient({ url: uplink.url, apiKey: API_KEY });
  const exchange = imageExchangeOf(() => scheduler, {});
  const disk = new Disk(dataFolder, "the Docker engine");
  const images = await openImages({ engine, disk, blobs, nodeId, architecture, exchange, options });

  const [address, metrics] = [{ host: "127.0.0.1", port: 0 }, createMetrics()];
  const app = await createServer({ title: "", listen: address, apiKey: API_KEY, logger, metrics });
  app.keys.nodeId = nodeId;
  serveImages(app, images, metrics);
  /** Peers reach the node through it. */
  const door = await startProxy(await listen(app, address));
  const report = () => rig.report(nodeId, { architecture }, { url: door.url });
  await report();
  let reporting: Promise<unknown> | undefined;
  const timer = setInterval(() => {
    reporting = report().catch(() => {});
  }, 200);

  /** As a killed process does: it tells nobody, and the engine drops its builds. */
  const die = async (): Promise<void> => {
    clearInterval(timer);
    await Promise.all([uplink.stop(), door.stop(), reporting]);
    await Promise.all([images.close(), app.close()]);
  };
  onTestFinished(die);
  const { signal } = new AbortController();
  const prepare = (spec: ImageSpec, timeoutMs = 170_000) =>
    images.prepare(spec, { timeoutMs, signal });
  return { images, prepare, uplink, door, die, outcomes: () => images.counts().outcomes };
}
