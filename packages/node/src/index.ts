export { LocalPool } from "./local-pool.ts";
export { openNode } from "./node.ts";
export type { Node, NodeOptions } from "./types.ts";
