export type { NodeManager } from "./node-manager.ts";
export {
  type Options as NodeManagerOptions,
  type SetaNodeOptions,
  startWithSeta as startNodeManager,
} from "./seta/index.ts";
