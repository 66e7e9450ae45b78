export type { Node, NodeOptions } from "./types.ts";
