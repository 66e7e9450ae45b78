import { findInheritance, type Inheritance } from "./adoption.ts";
import { capacityOf, defaultLimits, Settings, startsAtOnce } from "./capacity.ts";
import { connectEngine, type Engine } from "./engine/engine.ts";
import { assertRuntime, missingLimits } from "./engine/features.ts";
import { Disk } from "./health/disk.ts";
import { probeNameOf } from "./health/start-probe.ts";
import { openImages } from "./images/index.ts";
import { Journal } from "./journal.ts";
import { type Networks, openNetworks } from "./network/index.ts";
import { DockerNode } from "./node.ts";
import { ownerLabels } from "./owner.ts";
import { Reaper, SWEEP_TIMEOUT_MS } from "./reaper.ts";
import { Cores } from "./sandbox/cores.ts";
import { DiskQuotas } from "./sandbox/disk-quotas.ts";
import { PrivilegePolicy } from "./sandbox/privileges.ts";
import { Snapshots } from "./sandbox/snapshots.ts";
import { Sandboxes } from "./sandboxes.ts";
import { Toolkits } from "./toolkits/toolkits.ts";
import type { Node, NodeOptions } from "./types.ts";
import { parse } from "./util/parse.ts";
import { ignore, within } from "./util/waits.ts";

const UNSEEN_DISK =
  "The engine's disk cannot be seen from here, so a sandbox that fills it is not stopped.";

/** Throws `engine_failed`, naming the address and the fix, if the engine cannot be used. */
export async function openNode(options: NodeOptions): Promise<Node> {
  const { logger, blobs, dataDir, exchange } = options;
  const settings = parse(Settings, options, "node settings", "invalid_config");
  const { runtime, pidLimit, diskLimitMiB } = settings;
  const privileges = new PrivilegePolicy(options.allowPrivileges);
  const { engine, host, info, dataFolder, features } = await connectEngine(options.dockerHost);
  assertRuntime(features, runtime);
  const journal = await Journal.open(dataDir);
  const reaper = new Reaper(engine, logger);
  const undo: (() => unknown)[] = [() => journal.close(), () => reaper.stop()];
  try {
    const { nodeId } = journal;
    const labels = journal.isDurable ? {} : ownerLabels();
    const shared = { engine, nodeId, logger };
    const networks = await openNetworks({ ...options.network, ...shared, info, labels, runtime });
    undo.push(() => networks.leave());
    const disk = new Disk(dataFolder, "the Docker engine");
    const images = await openImages({
      ...shared,
      architecture: host.architecture,
      disk,
      blobs,
      dataDir,
      exchange,
      options: options.images,
      forBuilds: () => networks.forBuilds(),
    });
    undo.push(() => images.close());
    const inheritance = await takeOver(engine, { journal, reaper, networks });

    const capacity = { ...capacityOf(host, settings), networks: networks.enforcement.modes };
    const hasQuota = features.limits.cpus;
    const placement = { ...defaultLimits(host, settings), pidLimit, labels, runtime, hasQuota };
    const toolkits = new Toolkits({
      ...shared,
      architecture: host.architecture,
      allowedPackages: options.allowAgentPackages,
    });
    const sandboxes = new Sandboxes({
      ...shared,
      toolkits,
      blobs,
      disk,
      diskLimitMiB,
      transferLimitMiB: settings.transferLimitMiB,
      placement,
      engineNowMs: host.nowMs,
      reaper,
      journal,
      capacity,
      spareSlots: settings.spareSlots,
      startsAtOnce: startsAtOnce(host, settings),
      networks,
      images,
      privileges,
      diskQuotas: new DiskQuotas({ engine, features, nodeId, placement }),
      cores: new Cores(features.limits.cores ? host.cpus : 0),
      snapshots: new Snapshots({ engine, reaper, nodeId, placement }),
    });
    const notEnforced = [
      ...networks.enforcement.notEnforced,
      ...missingLimits(features),
      ...(disk.space() ? [] : [UNSEEN_DISK]),
    ];
    for (const sentence of notEnforced) logger?.warn({}, sentence);
    const parts = { capacity, journal, reaper, sandboxes, images, networks, notEnforced, logger };
    return new DockerNode({ ...parts, toolkits }, inheritance);
  } catch (error) {
    for (const step of undo.reverse()) await Promise.resolve(step()).catch(ignore);
    throw error;
  }
}

/** Finds the sandboxes to adopt, and removes whatever else was left behind. */
async function takeOver(
  engine: Engine,
  { journal, reaper, networks }: { journal: Journal; reaper: Reaper; networks: Networks },
): Promise<Inheritance[]> {
  const inheritance = await findInheritance(engine, journal, networks);
  const running = new Set(inheritance.filter(({ end }) => !end).map(({ record }) => record.id));
  const sweeps = [
    reaper.sweepNode(journal.nodeId, (id) => running.has(id)),
    reaper.remove(probeNameOf(journal.nodeId)),
    reaper.sweepOrphans(),
    networks.sweep(),
  ];
  await within(Promise.all(sweeps), SWEEP_TIMEOUT_MS);
  await reaper.sweepSnapshots(journal.nodeId);
  return inheritance;
}
