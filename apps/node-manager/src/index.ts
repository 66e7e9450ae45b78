export { type NodeManager, type NodeManagerOptions, startNodeManager } from "./node-manager.ts";
