import { type SchedulerClient, splitUrls } from "@slotpool/client";
import {
  advertiseMetrics,
  createServer,
  type Daemon,
  listen,
  reachableUrl,
  type ServerOptions,
} from "@slotpool/service";

/** A runner listens for `/health` and `/metrics` alone. */
export async function serveMetrics(
  options: Omit<ServerOptions, "title">,
  scheduler: SchedulerClient,
): Promise<Daemon> {
  const app = await createServer({ ...options, title: "slotpool runner" });
  try {
    const listeningUrl = await listen(app, options.listen);
    const url = await reachableUrl(listeningUrl, splitUrls(scheduler.peer.url));
    const withdraw = advertiseMetrics(app, { daemon: "runner", url }, (target, signal) =>
      scheduler.putTarget(target, signal),
    );
    return { close: () => withdraw().finally(() => app.close()) };
  } catch (error) {
    await app.close();
    throw error;
  }
}
