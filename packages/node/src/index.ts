export { LocalPool } from "./local-pool.ts";
export { lockFolder } from "./lock.ts";
export { openNode } from "./open-node.ts";
export type { Node, NodeOptions } from "./types.ts";
