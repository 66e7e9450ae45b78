import type { Logger } from "@slotpool/service";
import type { Records } from "@slotpool/store";
import type { Database } from "./redis/database.ts";
import { listKind } from "./runs/keys.ts";
import type { Loader } from "./runs/loader.ts";

/** Rebuilds a Redis that is new, empty or stale. Nodes and holders then bring back the leases. */
export class Recovery {
  private hasSeenPool = false;

  constructor(
    private readonly database: Database,
    private readonly records: Records,
    private readonly loader: Loader,
    private readonly logger: Logger,
  ) {}

  /** Says whether Redis was lost again meanwhile, so that another round is needed. */
  async round(): Promise<boolean> {
    const { database, logger, hasSeenPool: isLoss } = this;
    const { epoch, isOpen, liveRunIds } = await database.run("beginEpoch", {
      isLoss,
      storeId: database.store?.id,
    });
    if (!isOpen) {
      if (isLoss) logger.warn({ epoch }, "Redis came back empty or stale; rebuilding the pool");
      const hasLiveRuns = await this.loader.loadLive(liveRunIds);
      const drainedNodeIds = [...(await listKind(this.records, "drained")).keys()];
      if (!(await database.run("openEpoch", { epoch, hasLiveRuns, drainedNodeIds }))) return true;
      if (isLoss) logger.info({ epoch }, "the pool is rebuilt");
    }
    this.hasSeenPool = true;
    return false;
  }
}
