import { findInheritance, type Inheritance } from "./adoption.ts";
import { capacityOf, defaultLimits, Settings } from "./capacity.ts";
import { connectEngine, type Engine } from "./engine/engine.ts";
import { Disk } from "./health/disk.ts";
import { probeNameOf } from "./health/start-probe.ts";
import { Images } from "./images.ts";
import { Journal } from "./journal.ts";
import { DockerNode } from "./node.ts";
import { ownerLabels } from "./owner.ts";
import { Reaper, SWEEP_TIMEOUT_MS } from "./reaper.ts";
import { Sandboxes } from "./sandboxes.ts";
import type { Node, NodeOptions } from "./types.ts";
import { parse } from "./util/parse.ts";
import { within } from "./util/waits.ts";

/** Throws `engine_failed`, naming the address and the fix, if the engine cannot be used. */
export async function openNode(options: NodeOptions): Promise<Node> {
  const { logger } = options;
  const settings = parse(Settings, options, "node settings", "invalid_config");
  const { engine, host, dataFolder } = await connectEngine(options.dockerHost);
  const journal = await Journal.open(options.dataDir);
  const reaper = new Reaper(engine, logger);
  const inheritance = await takeOver(engine, journal, reaper).catch(async (error: unknown) => {
    reaper.stop();
    await journal.close();
    throw error;
  });
  const capacity = capacityOf(host, settings);
  const placement = {
    ...defaultLimits(host, settings),
    pidLimit: settings.pidLimit,
    labels: journal.isDurable ? {} : ownerLabels(),
  };
  const disk = new Disk(dataFolder, "the Docker engine");
  const health = { engine, disk, nodeId: journal.nodeId, placement, engineNowMs: host.nowMs };
  const sandboxes = new Sandboxes({ ...health, reaper, journal, capacity });
  const images = new Images(engine, options.blobs, disk);
  return new DockerNode({ capacity, journal, reaper, sandboxes, images, logger }, inheritance);
}

/** Finds the sandboxes to adopt, and removes whatever else was left behind. */
async function takeOver(engine: Engine, journal: Journal, reaper: Reaper): Promise<Inheritance[]> {
  const inheritance = await findInheritance(engine, journal);
  const running = new Set(inheritance.filter(({ end }) => !end).map(({ record }) => record.id));
  const sweeps = [
    reaper.sweepNode(journal.nodeId, (id) => running.has(id)),
    reaper.remove(probeNameOf(journal.nodeId)),
    reaper.sweepOrphans(),
  ];
  await within(Promise.all(sweeps), SWEEP_TIMEOUT_MS);
  return inheritance;
}
