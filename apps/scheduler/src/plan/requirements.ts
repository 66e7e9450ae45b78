import type { Requirements } from "@slotpool/protocol";
import type { NodeView } from "./placement.ts";

export function meeting(
  nodes: readonly NodeView[],
  requires: Requirements | undefined,
): readonly NodeView[] {
  if (!requires) return nodes;
  const { architecture, nodeId, labels = {} } = requires;
  const wanted = Object.entries(labels);
  return nodes.filter(
    ({ capacity, ...node }) =>
      (nodeId ?? node.nodeId) === node.nodeId &&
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
