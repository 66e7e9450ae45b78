import type { SchedulerClient } from "@slotpool/client";
import { API_KEY } from "./scheduler.ts";

/** From the metrics of a pool's only node: its warm sandboxes, and the starts that took one. */
export async function warmthOf(client: SchedulerClient) {
  const [{ url }] = (await client.status()).nodes;
  const reply = await fetch(`${url}/metrics`, { headers: { "x-api-key": API_KEY } });
  const lines = (await reply.text()).split("\n");
  const read = (series: RegExp) => Number(lines.find((line) => series.test(line))?.split(" ")[1]);
  return {
    warm: read(/^slotpool_node_warm_sandboxes\b/),
    hits: read(/^slotpool_node_start_seconds_count\{.*warm="true"/) || 0,
  };
}
