import type { Placement } from "../engine/containers.ts";
import type { Engine } from "../engine/engine.ts";
import { type EngineListener, EngineWatch } from "../engine/watch.ts";
import { LABELS } from "../labels.ts";
import type { Container, Surroundings } from "../sandbox/container.ts";
import type { Disk } from "./disk.ts";
import { DiskGuard } from "./disk-guard.ts";
import { probeNameOf, StartProbe } from "./start-probe.ts";

export interface HealthOptions {
  engine: Engine;
  disk: Disk;
  diskLimitMiB: number | undefined;
  nodeId: string;
  /** What every container gets, unless its grant states resources. */
  placement: Placement;
  engineNowMs: number;
}

/** Whether a node's engine is fit for work: it answers, has space, and starts containers. */
export class Health implements Surroundings {
  readonly engine: Engine;
  readonly disk: Disk;
  readonly watch: EngineWatch;
  readonly probe: StartProbe;
  readonly diskGuard: DiskGuard;

  constructor(
    { engine, disk, diskLimitMiB: limitMiB, nodeId, placement, engineNowMs }: HealthOptions,
    listener: EngineListener & { containers(): Container[] },
  ) {
    this.engine = engine;
    this.disk = disk;
    const scope = { label: `${LABELS.node}=${nodeId}`, sinceMs: engineNowMs };
    this.watch = new EngineWatch(engine, scope, listener);
    this.probe = new StartProbe(engine, probeNameOf(nodeId), placement);
    this.diskGuard = new DiskGuard({ engine, disk, limitMiB, containers: listener.containers });
  }

  problem(): string | null {
    return this.watch.problem ?? this.disk.lowProblem() ?? this.probe.problem;
  }

  close(): void {
    this.diskGuard.close();
    this.watch.close();
  }
}
