export { type Dataset, loadDataset } from "./dataset.ts";
export { type Environment, readEnvironment } from "./environment.ts";
export type { TaskSource } from "./task-source.ts";
