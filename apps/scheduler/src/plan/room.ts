import type { Resources } from "@slotpool/protocol";
import { isOpen, type NodeView, occupy, type Placement } from "./placement.ts";
import type { Wants } from "./wants.ts";

/** The nodes as a plan fills them. In a full pool few are open, and a grant looks at those alone. */
export class Room {
  /** Those that are well and have a free slot. */
  readonly open: NodeView[];
  private readonly changed = new Map<string, NodeView>();

  constructor(private readonly nodes: readonly NodeView[]) {
    this.open = nodes.filter(isOpen);
  }

  all(): readonly NodeView[] {
    return this.nodes.map((node) => this.changed.get(node.nodeId) ?? node);
  }

  take(placement: Placement, resources: Resources, wants?: Wants): void {
    for (const { nodeId, slots } of placement) {
      const at = this.open.findIndex((node) => node.nodeId === nodeId);
      const before = this.open[at];
      // Room that is kept on a full node changes nothing: it has none to give.
      if (!before) continue;
      const after = occupy(before, slots, resources, wants);
      this.changed.set(nodeId, after);
      if (isOpen(after)) this.open[at] = after;
      else this.open.splice(at, 1);
    }
  }
}
