import { SchedulerClient } from "@slotpool/client";
import { type Node, type NodeOptions, openNode } from "@slotpool/node";
import {
  createMetrics,
  createServer,
  type Daemon,
  type ListenAddress,
  type Logger,
  listen,
  type Server,
} from "@slotpool/service";
import { checkUrl, reachableUrl } from "./advertised-url.ts";
import { measure } from "./metrics.ts";
import { Reporter } from "./reporter.ts";
import { addRoutes } from "./routes/index.ts";
import { Slots } from "./slots.ts";

export interface NodeManagerOptions extends Omit<NodeOptions, "blobs" | "logger"> {
  listen: ListenAddress;
  /** By default the listening address or, for a wildcard, the one that reaches the scheduler. */
  advertiseUrl?: string;
  schedulerUrl: string;
  apiKey: string;
  logger: Logger;
}

export interface NodeManager extends Daemon {
  /** The URL that it advertises. */
  url: string;
  nodeId: string;
}

/** Adds routes before the server listens. What it returns is closed before the node is. */
type Extend = (app: Server, parts: { node: Node; scheduler: SchedulerClient }) => Promise<Daemon>;

/** Resolves once the scheduler has accepted the node. If it throws, nothing is left running. */
export async function startNodeManager(
  options: NodeManagerOptions,
  extend?: Extend,
): Promise<NodeManager> {
  const { listen: address, advertiseUrl, schedulerUrl, apiKey, logger, ...nodeOptions } = options;
  checkUrl(schedulerUrl, "the scheduler's address");
  if (advertiseUrl !== undefined) checkUrl(advertiseUrl, "the address to advertise");
  const metrics = createMetrics();
  const title = "slotpool node manager";
  const app = await createServer({ title, listen: address, apiKey, logger, metrics });
  const scheduler = new SchedulerClient({ url: schedulerUrl, apiKey });
  const node = await openNode({ ...nodeOptions, blobs: scheduler.blobs, logger });

  let extension: Daemon | undefined;
  const closeNode = async (): Promise<void> => {
    try {
      await extension?.close();
    } finally {
      // The server goes last, so that holders hear why their sandboxes ended.
      await node.close().finally(() => app.close());
    }
  };
  try {
    addRoutes(app, new Slots(node, measure(app, node, metrics)));
    extension = await extend?.(app, { node, scheduler });
    const listeningUrl = await listen(app, address);
    const url = advertiseUrl ?? (await reachableUrl(listeningUrl, schedulerUrl));
    const reporter = new Reporter({ node, url, schedulerUrl, apiKey, logger });
    await reporter.start();
    logger.info({ nodeId: node.id, url }, "the node has joined the pool");

    let closed: Promise<void> | undefined;
    return { url, nodeId: node.id, close: () => (closed ??= reporter.stop().then(closeNode)) };
  } catch (error) {
    await closeNode().catch(() => {});
    throw error;
  }
}
