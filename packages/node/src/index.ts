export type { ImageCounts, ImageExchange, ImageOptions, Images } from "./images/index.ts";
export { LocalPool } from "./local-pool.ts";
export { lockFolder } from "./lock.ts";
export type { NetworkOptions } from "./network/index.ts";
export { openNode } from "./open-node.ts";
export type { Node, NodeOptions } from "./types.ts";
