export type { RolloutOptions } from "./attempt.ts";
export { checkModel } from "./model/check-model.ts";
export { ModelClient } from "./model/model-client.ts";
export { type ModelCall, Observer } from "./observer.ts";
export { runRollout } from "./run-rollout.ts";
