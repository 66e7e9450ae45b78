export { type Dataset, loadDataset } from "./dataset.ts";
export type { TaskSource } from "./task-source.ts";
