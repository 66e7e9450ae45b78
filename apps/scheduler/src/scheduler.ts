import { setMaxListeners } from "node:events";
import {
  createServer,
  type Daemon,
  type ListenAddress,
  listen,
  type Server,
} from "@slotpool/service";
import type { Core } from "./core.ts";
import { Metrics } from "./metrics.ts";
import { blobRoutes } from "./routes/blobs.ts";
import { poolRoutes } from "./routes/pool.ts";
import { runnerRoutes } from "./routes/runners.ts";
import { runRoutes } from "./routes/runs.ts";
import type { CoreOptions } from "./settings.ts";
import { startCore, type Undo } from "./start-core.ts";
import { stopServing } from "./stop-serving.ts";

export interface SchedulerOptions extends CoreOptions {
  listen: ListenAddress;
}

/** `extend` adds routes before the server listens. What it returns stops with the scheduler. */
export async function startScheduler(
  options: SchedulerOptions,
  extend?: (app: Server, core: Core) => Promise<Daemon>,
): Promise<Required<Daemon> & { url: string }> {
  const undo: Undo = [];
  const close = async (): Promise<void> => {
    for (let step = undo.pop(); step; step = undo.pop()) await step();
  };
  const draining = new AbortController();
  setMaxListeners(0, draining.signal);
  try {
    const metrics = new Metrics();
    const app = await createServer({
      ...options,
      title: "slotpool scheduler",
      metrics: metrics.registry,
    });
    const core = await startCore({ ...options, metrics, draining: draining.signal }, undo);
    poolRoutes(app, core);
    runRoutes(app, core);
    runnerRoutes(app, core);
    blobRoutes(app, core.store.blobs);
    const extension = await extend?.(app, core);
    undo.push(() => extension?.close());
    undo.push(() => app.close());
    const drain = async (signal: AbortSignal): Promise<void> => {
      draining.abort();
      await Promise.all([stopServing(app.server, signal), extension?.drain?.(signal)]);
    };
    return { url: await listen(app, options.listen), drain, close };
  } catch (error) {
    await close();
    throw error;
  }
}
