import { RemotePool, type SchedulerClient, splitUrls } from "@slotpool/client";
import type { PoolStatus } from "@slotpool/protocol";
import pLimit from "p-limit";
import { expectScheduler } from "../pool/expect-scheduler.ts";
import { checkDaemon } from "./daemon.ts";
import { attempt, type Finding, ok, problem, warning } from "./finding.ts";
import { trySandbox } from "./sandbox.ts";

const NODES_AT_ONCE = 32;

type NodeStatus = PoolStatus["nodes"][number];

export async function checkPool(client: SchedulerClient, image: string): Promise<Finding[]> {
  const checkScheduler = (url: string): Promise<Finding[]> =>
    attempt("scheduler", () => checkDaemon("scheduler", { ...client.peer, url }));
  const schedulers = (await Promise.all(splitUrls(client.peer.url).map(checkScheduler))).flat();
  if (schedulers.every(({ level }) => level === "problem")) return schedulers;
  return [...schedulers, ...(await attempt("pool", () => checkMembers(client, image)))];
}

async function checkMembers(client: SchedulerClient, image: string): Promise<Finding[]> {
  const { nodes, runners } = await expectScheduler(client.peer.url, client.status());
  const findings = [ok("Redis", "The scheduler reads the pool from it.")];
  if (runners.length === 0) {
    findings.push(warning("runners", "Farm runs will wait for one. Run: slotpool runner"));
  }
  const limit = pLimit(NODES_AT_ONCE);
  const checked = await Promise.all(nodes.map((node) => limit(checkNode, client, node)));
  findings.push(...checked.flat());

  const [best] = nodes
    .filter(
      (node, at) =>
        node.healthy && !node.drained && !checked[at]?.some(({ level }) => level === "problem"),
    )
    .sort((a, b) => b.freeSlots - a.freeSlots);
  if (!best) {
    const fix = nodes.length === 0 ? "Run: slotpool node" : "Mend or restore one.";
    return [...findings, problem("nodes", `No node can take work. ${fix}`)];
  }
  const { nodeId } = best;
  const trial = { subject: `sandbox on ${nodeId}`, image, requires: { nodeId } };
  return [...findings, ...(await trySandbox(new RemotePool(client), trial))];
}

async function checkNode(client: SchedulerClient, node: NodeStatus): Promise<Finding[]> {
  const { nodeId, url } = node;
  const subject = `node ${nodeId}`;
  const peer = { ...client.peer, name: subject, url, nodeId, unreachable: "node_lost" } as const;
  const restore = `It is drained. To give it work, run: slotpool nodes restore ${nodeId}`;
  if (node.drained) return [warning(subject, restore)];
  if (node.stopping) return [warning(subject, `${node.problem} Start it again when you want it.`)];
  const mend = "On its host, read the node manager's log, and run: slotpool doctor --only machine";
  return [
    ...(await attempt(subject, () => checkDaemon(subject, peer))),
    ...(node.problem === null ? [] : [problem(subject, `${node.problem} ${mend}`)]),
    ...(node.notEnforced ?? []).map((sentence) => warning(subject, sentence)),
  ];
}
