// slotpool as a contender: Redis, a scheduler and a node manager, driven through the SDK.
import { RemotePool } from "@slotpool/client";
import { type LeaseRequest, outputText, type Sandbox } from "@slotpool/protocol";
import { type ControlPlane, type Server, startControlPlane, startServer } from "../lib/daemons.ts";
import { until } from "../lib/measure.ts";
import type { Context } from "../lib/row.ts";
import { type Box, type StartBox, tidied } from "../peers/contender.ts";
import { docker } from "../peers/engine-api.ts";

const PREPARE_TIMEOUT_MS = 300_000;

export interface OurPool extends ControlPlane {
  node: Server;
  /** Resolves once the engine holds none of the node's sandboxes, running or not. */
  emptied(): Promise<void>;
}

export async function startPool(context: Context, slots: number, spareSlots = 0): Promise<OurPool> {
  const plane = await startControlPlane(context);
  const flags = ["--scheduler", plane.scheduler.url, "--slots", String(slots)];
  if (spareSlots > 0) flags.push("--spare-slots", String(spareSlots));
  const node = await startServer(context, "node", flags);
  const { nodeId } = await node.until("the node to join the pool", async () =>
    (await plane.client.status()).nodes.find(({ healthy }) => healthy),
  );
  const filters = { label: [`slotpool.node=${nodeId}`, "slotpool.sandbox"] };
  const isEmpty = async (): Promise<boolean> =>
    (await docker.listContainers({ all: true, limit: 1, filters })).length === 0;
  const emptied = async (): Promise<void> => {
    await until("the node to remove its sandboxes", isEmpty);
  };
  return { ...plane, node, emptied };
}

export type OurBox = Box & { sandbox: Sandbox };

/** Each box takes a lease of its own, which says nothing of what it will start, so none is warm. */
export function ourBoxes(
  context: Context,
  { client, emptied }: OurPool,
  image: string,
  request: LeaseRequest = {},
): StartBox<OurBox> {
  const pool = new RemotePool(client);
  context.defer(() => pool.close().then(emptied));
  return tidied(context, async () => {
    const lease = await pool.acquire(request);
    const [slot] = lease.slots;
    if (!slot) throw new Error("A lease was granted with no slot.");
    const options = { timeoutMs: PREPARE_TIMEOUT_MS };
    const { id } = await slot.prepareImage({ kind: "pull", reference: image }, options);
    const sandbox = await slot.start({ image: id });
    return { sandbox, run: (command) => run(sandbox, command), remove: () => lease.release() };
  });
}

async function run(sandbox: Sandbox, command: string): Promise<void> {
  const { outcome, exitCode, stderr } = await sandbox.exec({ command }).result;
  if (exitCode !== 0) {
    throw new Error(`"${command}" failed (${exitCode ?? outcome}): ${outputText(stderr)}`);
  }
}
