import type { NetworkMode, NodeCapacity, Requirements } from "@slotpool/protocol";

const USUAL_NETWORKS: readonly NetworkMode[] = ["public", "no-network"];

interface Candidate {
  nodeId: string;
  capacity: NodeCapacity;
}

export function meets(
  { capacity, nodeId }: Candidate,
  requires: Requirements | undefined,
): boolean {
  if (!requires) return true;
  const { labels, networks } = requires;
  return (
    (requires.nodeId ?? nodeId) === nodeId &&
    (requires.architecture ?? capacity.architecture) === capacity.architecture &&
    (!networks || networks.every((mode) => (capacity.networks ?? USUAL_NETWORKS).includes(mode))) &&
    (!labels || Object.keys(labels).every((name) => capacity.labels?.[name] === labels[name]))
  );
}

export function meeting<Node extends Candidate>(
  nodes: readonly Node[],
  requires: Requirements | undefined,
): readonly Node[] {
  return requires ? nodes.filter((node) => meets(node, requires)) : nodes;
}

/** Equal requirements give equal JSON, and none give undefined. */
export function normalize(requires: Requirements = {}): Requirements | undefined {
  const { architecture, nodeId } = requires;
  const pairs = Object.entries(requires.labels ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
  const labels = pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
  // Every node runs ordinary sandboxes.
  const modes = [...new Set(requires.networks)].filter((mode) => mode !== "public").sort();
  const networks = modes.length > 0 ? modes : undefined;
  if (!(architecture || nodeId || labels || networks)) return undefined;
  return { architecture, nodeId, labels, networks };
}

export function describeRequirements(requires: Requirements): string {
  const { architecture, nodeId, labels = {}, networks = [] } = requires;
  return [
    nodeId && `the id ${nodeId}`,
    architecture && `the architecture ${architecture}`,
    ...Object.entries(labels).map(([name, value]) => `the label ${name}=${value}`),
    ...networks.map((mode) => `the network mode ${mode}`),
  ]
    .filter(Boolean)
    .join(" and ");
}
