import { setTimeout as sleep } from "node:timers/promises";
import type { SchedulerClient } from "@slotpool/client";
import { type PoolStatus, SlotpoolError } from "@slotpool/protocol";
import { Command } from "commander";
import { schedulerFlag } from "../options.ts";
import { print } from "../terminal/print.ts";
import { table } from "../terminal/table.ts";
import { counted } from "../terminal/words.ts";
import { clientOf, type PoolFlags, poolCommand, statusOf } from "./command.ts";

const POLL_MS = 1000;
/** While waiting for a node to empty, a scheduler that restarts is waited for too. */
const WAIT_PATIENCE_MS = 600_000;

type PoolNode = PoolStatus["nodes"][number];

export function nodesCommand(): Command {
  const list = poolCommand("list", "list the nodes")
    .showHelpAfterError("See: slotpool nodes --help")
    .action(async (flags: PoolFlags) => {
      const { nodes } = await statusOf(flags);
      print(flags.json, { nodes }, nodeLines(nodes, flags));
    });
  const drain = poolCommand("drain", "give a node no more work; what runs there goes on")
    .argument("<id>")
    .option("--wait", "return once the node holds no slot")
    .action(drainNode);
  const restore = poolCommand("restore", "give a drained node work again")
    .argument("<id>")
    .action(restoreNode);
  return new Command("nodes")
    .description("list, drain and restore a pool's nodes")
    .addCommand(list, { isDefault: true })
    .addCommand(drain)
    .addCommand(restore);
}

const heldSlots = ({ capacity, freeSlots }: PoolNode): number => capacity.slots - freeSlots;

export function nodeLines(nodes: readonly PoolNode[], { scheduler }: PoolFlags): string[] {
  if (nodes.length === 0) return [`No node. Start one: slotpool node${schedulerFlag(scheduler)}`];
  const rows = nodes.map((node) => {
    const { slots, cpus, memoryMiB, architecture, labels = {} } = node.capacity;
    return [
      node.nodeId,
      node.url,
      `${heldSlots(node)}/${slots}`,
      cpus,
      `${(memoryMiB / 1024).toFixed(1)} GiB`,
      architecture,
      Object.entries(labels)
        .map((label) => label.join("="))
        .join(","),
      stateOf(node),
    ];
  });
  return table(["Node", "Address", "In use", "CPUs", "Memory", "Arch", "Labels", "State"], rows);
}

function stateOf(node: PoolNode): string {
  const drain = node.drained && (heldSlots(node) > 0 ? "draining" : "drained");
  const problem = !node.healthy && `unwell: ${node.problem}`;
  return [drain, problem].filter(Boolean).join(", ") || "well";
}

async function findNode(id: string, flags: PoolFlags): Promise<PoolNode> {
  const node = (await statusOf(flags)).nodes.find(({ nodeId }) => nodeId === id);
  if (node) return node;
  throw new SlotpoolError(
    "not_found",
    `The pool at ${flags.scheduler} has no node "${id}". List the nodes with: ` +
      `slotpool nodes${schedulerFlag(flags.scheduler)}`,
  );
}

async function drainNode(id: string, flags: PoolFlags & { wait?: boolean }): Promise<void> {
  await findNode(id, flags);
  await clientOf(flags).drainNode(id);
  let node = await findNode(id, flags);
  if (flags.wait) node = await untilEmpty(clientOf(flags, WAIT_PATIENCE_MS), node);
  const held = heldSlots(node);
  print(flags.json, node, [
    `${id} gets no more work, and ${held > 0 ? `still holds ${counted(held, "slot")}` : "is empty"}.`,
    `To undo that: slotpool nodes restore ${id}${schedulerFlag(flags.scheduler)}`,
  ]);
}

/** The longest life of a lease bounds this. */
async function untilEmpty(client: SchedulerClient, first: PoolNode): Promise<PoolNode> {
  const { nodeId } = first;
  let node = first;
  for (let told = 0; heldSlots(node) > 0; ) {
    if (!node.drained) {
      throw new SlotpoolError(
        "conflict",
        `${nodeId} was restored before it was empty. Drain it again.`,
      );
    }
    if (heldSlots(node) !== told) {
      told = heldSlots(node);
      console.error(`Waiting for ${counted(told, "slot")}. Ctrl-C leaves the node draining.`);
    }
    await sleep(POLL_MS);
    const now = (await client.status()).nodes.find((other) => other.nodeId === nodeId);
    if (now === undefined) {
      throw new SlotpoolError(
        "node_lost",
        `${nodeId} left the pool before it was seen to be empty. If it returns, drain it again.`,
      );
    }
    node = now;
  }
  return node;
}

async function restoreNode(id: string, flags: PoolFlags): Promise<void> {
  await findNode(id, flags);
  await clientOf(flags).restoreNode(id);
  const node = await findNode(id, flags);
  const when = node.healthy ? "" : ` once it is well: ${node.problem}`;
  print(flags.json, node, [`${id} gets work again${when || "."}`]);
}
