import type { NodeCapacity, Requirements } from "@slotpool/protocol";

export function meeting<Node extends { nodeId: string; capacity: NodeCapacity }>(
  nodes: readonly Node[],
  requires: Requirements | undefined,
): readonly Node[] {
  if (!requires) return nodes;
  const { architecture, nodeId, labels = {} } = requires;
  const wanted = Object.entries(labels);
  return nodes.filter(
    ({ capacity, nodeId: id }) =>
      (nodeId ?? id) === id &&
      (architecture ?? capacity.architecture) === capacity.architecture &&
      wanted.every(([name, value]) => capacity.labels?.[name] === value),
  );
}

export function describeRequirements({ architecture, nodeId, labels = {} }: Requirements): string {
  return [
    nodeId && `the id ${nodeId}`,
    architecture && `the architecture ${architecture}`,
    ...Object.entries(labels).map(([name, value]) => `the label ${name}=${value}`),
  ]
    .filter(Boolean)
    .join(" and ");
}
